from outbox.models import Message
from tests.harness.files import content


def drafts():
    """The (text, activity) of each draft that is stored."""
    parts = Message.objects.filter(type="progress").values_list("part", flat=True)
    return [(part["draft"], part["activity"]) for part in parts if "draft" in part]


def sent_files():
    """The (name, bytes) of each stored file that is queued, in order."""
    parts = Message.objects.order_by("number").values_list("part", flat=True)
    return [(file["name"], content(file)) for part in parts for file in part.get("attachments", ()) if "id" in file]
