import pytest

from raven_reliability.config import loading


@pytest.fixture
def path(tmp_path):
    (tmp_path / "config.toml").write_text('[clients.a]\ntoken = { file = "token" }')
    return tmp_path / "config.toml"


def token_in(config):
    return config.clients["a"].token[0].reveal()


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_it_is_the_same_secret_however_an_editor_saved_it(path, encoding, ending):
    path.with_name("token").write_bytes(f"s3cret{ending}".encode(encoding))
    assert token_in(loading.load(path)) == "s3cret"


def test_a_process_that_is_started_again_gets_the_secret_that_was_checked(path):
    path.with_name("token").write_text("checked")
    loading.load(path, source := loading.read(path))
    path.with_name("token").write_text("half edi")

    assert token_in(loading.load(path, source)) == "checked"
    assert token_in(loading.load(path)) == "half edi"


def test_no_copy_of_it_lies_in_the_temporary_folder_for_a_power_cut_to_leave(make_service):
    service = make_service('[clients.test]\ntoken = { file = "token" }')
    (service.home / "token").write_text("s3cret")
    files = [file for file in service.start().home.rglob("*") if file.is_file()]  # that is its temporary folder too
    assert [file.name for file in files if b"s3cret" in file.read_bytes()] == ["token"]
