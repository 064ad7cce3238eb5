from outbox.base.inlined import without_images
from turns.runners.approvals import approval_question


def test_a_command_with_a_fence_and_an_image_in_it_is_shown_whole():
    command = f'ls ```\n![x](data:image/png;base64,{"A" * 40} "$(rm -r b)")'
    assert command in without_images(approval_question(command, "", 60).text)
