"""Run claimed turns on the gateway. One that asks a question outlives its lease, and waits for the next."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlencode

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.inbound import RESTART, Intake
from raven_reliability.bridge.names import channel_name
from raven_reliability.bridge.running import Run
from raven_reliability.client import Failure, Job, Question, Refused, Reply, Stopped

OUR_COMMANDS = "/status — See how your requests stand\n/retry — Run an interrupted, failed or stopped request again"


class Runs:
    def __init__(self, intake: Intake, restart: Callable[[], None]) -> None:
        self._intake, self._restart = intake, restart
        self._runs: dict[str, Run] = {}  # by turn id

    async def handle(self, job: Job) -> Reply | Question | Failure:
        run, command = self._runs.get(job.turn_id), job.text.strip().lower()
        if job.mode == "run":
            if command == RESTART:
                await job.start()
                self._restart()
                return Reply("Restarting...")
            self.stop(job.turn_id)  # an earlier run's question, if the turn was cancelled and retried at once
            run = self._begin(job)
        elif job.mode == "answer" and run and run.handle == job.handle:
            paths = await run.paths(job.attachments)
            await job.keep(run.handle)
            run.job = job
            run.answers.put_nowait("\n".join(filter(None, [job.text, *paths])))
        else:
            return Failure("session_gone")  # it died with an earlier gateway
        result = await run.next_result()
        if job.mode == "run" and command == "/help" and isinstance(result, Reply):
            return Reply(f"{result.text}\n{OUR_COMMANDS}", unread=result.unread)
        return result

    def stop(self, turn_id: str) -> None:
        if run := self._runs.get(turn_id):
            run.task.cancel()

    def stop_all_in(self, place: Place) -> None:
        for run in self._runs.values():
            if run.place.key == place.key:
                run.task.cancel()

    async def stop_waiting(self, stopped: Stopped) -> None:
        """Its question was cancelled, or has expired."""
        if (run := self._runs.get(stopped.turn_id)) and run.handle == stopped.handle:
            run.task.cancel()

    async def withdraw_old_questions(self) -> None:
        """Call before the first claim. Their turns died with an earlier gateway, so no answer could reach them."""
        client = self._intake.client
        for adapter in self._intake.host.adapters:
            query = {"channel": channel_name(self._intake.agent, adapter), "state": "awaiting_confirmation"}
            while True:
                page = await client.call("GET", f"/turns?{urlencode(query)}")
                for turn in page["items"]:
                    if turn["reason"] == "question" and not turn["merged_into"]:
                        with suppress(Refused):  # it has just been answered, or has ended
                            await client.call("POST", f"/turns/{turn['id']}/withdraw", {"runs": turn["runs"]})
                if not page["next"]:
                    break
                query["after"] = page["next"]

    def _begin(self, job: Job) -> Run:
        place = Place.of(job.channel.removeprefix(f"{self._intake.agent}-"), job.conversation, job.context)
        run = self._runs[job.turn_id] = Run(job, self._intake, place)
        run.task.add_done_callback(lambda _: self._forget(run))
        return run

    def _forget(self, run: Run) -> None:
        if self._runs.get(run.job.turn_id) is run:
            del self._runs[run.job.turn_id]
