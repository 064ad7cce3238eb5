"""What the stand-ins' file hosts share: serving a file, well or badly."""

from aiohttp import web


class FileHost:
    """`faults` is used up one a download: a response, "cut" (half, then hang up) or "short" (half, with no length)."""

    def __init__(self):
        self.faults, self.downloads = [], 0

    async def serve(self, request, data, type="application/octet-stream"):
        self.downloads += 1
        if not self.faults:
            return web.Response(body=data, content_type=type)
        if not isinstance(fault := self.faults.pop(0), str):
            return fault
        response = await send_half(request, data, with_length=fault == "cut")
        if fault == "cut":
            request.transport.close()
        return response


async def send_half(request, data, with_length=True):
    response = web.StreamResponse(headers={"Content-Length": str(len(data))} if with_length else {})
    await response.prepare(request)
    await response.write(data[: len(data) // 2])
    return response
