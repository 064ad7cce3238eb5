from outbox.models import Message


def drafts():
    """The (text, activity) of each draft that is stored."""
    parts = Message.objects.filter(type="progress").values_list("part", flat=True)
    return [(part["draft"], part["activity"]) for part in parts if "draft" in part]
