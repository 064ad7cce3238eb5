"""Put bytes in the store and read them back, in this process."""

from outbox.files import chunks
from outbox.ids import new_id


def store(data, name="a.bin", type="", uploader="test"):
    """Returns the attachment that names it."""
    chunks.begin(file_id := new_id(), name, type, uploader, len(data))
    for start in range(0, len(data), chunks.CHUNK_BYTES):
        chunks.append(file_id, start, data[start : start + chunks.CHUNK_BYTES])
    return chunks.finish(file_id, len(data))


def content(file):
    data, size = b"", chunks.size_of(file["id"])
    while len(data) < size:
        data += chunks.read(file["id"], len(data))
    return data
