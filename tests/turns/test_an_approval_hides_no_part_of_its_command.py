import pytest

from outbox.base.inlined import without_images
from turns.runners.approvals import approval_question


def test_a_command_with_a_fence_and_an_image_in_it_is_shown_whole():
    command = f'ls ```\n![x](data:image/png;base64,{"A" * 40} "$(rm -r b)")'
    assert command in without_images(approval_question(command, "", 60).text)


@pytest.mark.parametrize("masked", ["***", "$(touc...ect)", "$(touc…ect)"])
def test_the_sender_is_told_that_the_agent_has_masked_part_of_a_command(masked):
    assert "still runs" in approval_question(f"API_KEY={masked} rm -r a", "", 60).text
    assert "still runs" not in approval_question("rm -r a/** ./...", "Checking...this", 60).text


@pytest.mark.parametrize("lines", ["[REDACTED PRIVATE KEY]", "-----BEGIN PRIVATE KEY-----\n…redacted…\n"])
def test_a_command_whose_agent_has_cut_whole_lines_out_cannot_be_approved(lines):
    assert approval_question(f"rm -r a # {lines}", "", 60) is None
