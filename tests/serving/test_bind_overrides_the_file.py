"""`serve --bind` works before there is a file, and the other commands follow it."""

from raven_reliability.config import binding, home
from raven_reliability.work.environment import Setup


def test_the_first_start_listens_where_it_is_told_and_is_found_there(make_service, monkeypatch):
    service, bind = make_service(""), "127.0.0.1:{}".format
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(service.home))
    (config := service.home / "config.toml").unlink()
    assert "must be a host and a port" in service.command("serve", "--bind", "9000").stderr

    service.start("--bind", bind(service.port))

    assert f"{service.url}/admin/" in service.log
    assert Setup().url == service.url  # where `work` and the gateway go
    config.write_text(config.read_text().replace("127.0.0.1:8420", bind(9)))
    assert service.command("reload").stdout == "Reloaded.\n"
    assert service.answers("/readyz")
    assert "agent> hello" in service.command("chat", input="hello\n").stdout
    assert f"--bind {bind(service.port)}" in service.command("doctor").stdout


def test_a_start_without_it_puts_the_file_in_force_again(tmp_path, monkeypatch):
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path))
    home.prepare(with_config=True)
    binding.note("[::]:9000")
    assert Setup().url == "http://[::1]:9000"
    binding.note("")
    assert Setup().url == "http://127.0.0.1:8420"
