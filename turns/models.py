"""The inbox's rows. A column that is null once a row is done keeps that row out of the hot indexes."""

from django.conf import settings
from django.db import models
from django.db.models import Q

from outbox.base.row import Row
from outbox.ids import IdField, digest, new_id
from outbox.models import Channel, Conversation, DeliveryRecord
from turns.runners.base import Runner
from turns.runners.messages import Said, said
from turns.runners.policy import Policy, policy_of

PULL_WORKER = "pull worker"  # the holder of every lease that is claimed through the API
DELETED = "deleted"  # the public reason for cancelling a message that its sender has deleted
QUESTION, INTERRUPTED = "question", "interrupted"  # the public reasons for `awaiting_confirmation`
# A turn's large columns, which no status or list needs.
CONTENT = ("text", "about", "prompt", "reply", "question", "answer", "attachments", "handle")


def session_key(conversation_id: str, session_from: int) -> str:
    """The key under which an agent keeps a conversation. A /new changes it."""
    return digest(conversation_id, session_from) if session_from else conversation_id


class RunColumns(Row):
    """What a turn knows of its present run. A new run starts from the defaults of all of these."""

    class Answer(models.TextChoices):
        """How far a person's answer has got towards the agent."""

        WAITING = "waiting"
        UNSURE = "unsure"
        TAKEN = "taken"
        EXPIRED = "expired"  # none came, and the run goes on without it

    claimed_at = models.DateTimeField(null=True)  # its first claim
    started = models.BooleanField(default=False)  # effects may have happened
    replay_safe = models.BooleanField(default=False)  # as its agent was configured where those effects began
    kept_policy = models.JSONField(null=True)  # from its latest claim, until it ends
    handle = models.JSONField(null=True)
    lapses = models.IntegerField(default=0)
    seconds_left = models.FloatField(default=0)  # of its time limit, as of when its clock last stopped
    last_look = models.BooleanField(default=False)  # its time is up, but its agent is asked once more how it ended
    told_of_hold = models.BooleanField(default=False)  # its sender knows that its agent is held
    question = models.TextField(blank=True)
    question_message_id = IdField(null=True)  # while the question is open
    question_rules = models.JSONField(null=True)  # its choices, and what follows if no answer comes
    answer = models.JSONField(null=True)
    answer_state = models.CharField(max_length=16, choices=Answer, blank=True)
    empty_takes = models.TextField(blank=True)  # digests of the latest keys whose take found no message
    answers = models.IntegerField(default=0)  # how many questions it has gone on from
    answers_digest = IdField(blank=True)  # of all their answers
    open_steps = models.IntegerField(default=0)  # unsafe ones that its present try has begun and not ended

    class Meta:
        abstract = True


class Turn(RunColumns):
    """One accepted message and the work on it."""

    class State(models.TextChoices):
        """What the API says."""

        ACCEPTED = "accepted"
        RUNNING = "running"
        AWAITING_CONFIRMATION = "awaiting_confirmation"
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class Phase(models.TextChoices):
        """Exactly where it stands. `lifecycle/states.py` has the moves between these, and the `State` of each."""

        NEW = "new"  # never stored
        QUEUED = "queued"  # waits for a claim, with its clock stopped
        HELD = "held"  # would be due, but its agent is held
        RUNNING = "running"
        REQUEUED = "requeued"  # between two claims, with its clock running
        MERGED = "merged"  # into another turn's run. Its public state follows that turn's
        ASKING = "asking"
        INTERRUPTED = "interrupted"
        COMPLETED = "completed"
        COMPLETED_LATE = "completed_late"  # after its sender was told that it was interrupted
        HANDLED = "handled"  # by us, with no agent: a command, an answer, or something unreadable
        FAILED = "failed"
        CANCELLED = "cancelled"

    id = IdField(primary_key=True, default=new_id)
    channel = models.ForeignKey(Channel, models.PROTECT, db_index=False)
    conversation = models.ForeignKey(Conversation, models.PROTECT, db_index=False)
    delivery = models.OneToOneField(DeliveryRecord, models.CASCADE, related_name="+")
    agent = models.CharField(max_length=64)
    number = models.BigIntegerField()

    message_id = models.TextField()
    key_digest = IdField()  # of its conversation and `message_id`
    message_digest = IdField(null=True)  # the `short_digest` of `message_id`, to search by
    sender = models.TextField(blank=True)
    sender_digest = IdField(null=True)  # likewise, if it has a sender
    origin = models.TextField(blank=True)
    text = models.TextField(blank=True)
    text_digest = IdField()  # outlives the text, to tell a repeat from a reused id
    attachments = models.JSONField(default=list)
    about = models.JSONField(null=True)  # who wrote it and what it quotes, as in `runners/messages.py`
    gather_at = models.DateTimeField(null=True)  # while it waits for its channel to fetch more of `about`
    gather_tries = models.IntegerField(default=0)
    fetching = models.IntegerField(default=0)  # how many of its files are still to be fetched
    room = IdField(null=True)  # a digest, for a conversation that is a room or one of its threads
    session_from = models.BigIntegerField(default=0)  # its conversation's, when it was accepted
    prompt = models.TextField(blank=True)  # what was answered, for history, if that was more than text and attachments
    reply = models.TextField(blank=True)

    merge_key = IdField(null=True)  # consecutive turns with the same one can share a run
    merged_into = IdField(null=True)
    take_key = models.TextField(blank=True)  # under which that turn's agent took it, while it may be offered again
    has_merged = models.BooleanField(default=False)  # other turns share its run, or did
    has_journal = models.BooleanField(default=False)

    phase: "models.CharField[Phase, Phase]" = models.CharField(max_length=16, choices=Phase, default=Phase.NEW.value)
    # These two are for the API and for operators. Decisions go by `phase`.
    state: "models.CharField[State, State]" = models.CharField(
        max_length=24, choices=State, default=State.ACCEPTED.value
    )
    reason = models.CharField(max_length=64, blank=True)
    place = models.BigIntegerField(null=True)  # in its queue, while the queue waits for it
    due_at = models.DateTimeField(null=True)  # set only while it could be claimed, so only on the first in a queue
    ahead = models.IntegerField(default=0)  # how many turns were in its queue when it joined
    round = models.BigIntegerField(default=0)  # due turns are claimed round by round, one of each sender in a round
    deadline_at = models.DateTimeField(null=True)  # ends the present wait; null once the turn has ended
    runs = models.IntegerField(default=1)

    accepted_at = models.DateTimeField()
    changed_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ["view"]
        permissions = [("retry_turn", "Can run a turn again"), ("cancel_turn", "Can cancel a turn")]
        indexes = [
            models.Index(
                fields=["agent", "channel", "round", "due_at"], condition=Q(due_at__isnull=False), name="turns_due"
            ),
            models.Index(
                fields=["channel", "sender", "round"], condition=Q(due_at__isnull=False), name="turns_due_by_sender"
            ),
            models.Index(fields=["agent", "accepted_at"], condition=Q(phase="held"), name="turns_held"),
            models.Index(fields=["deadline_at"], condition=Q(deadline_at__isnull=False), name="turns_unfinished"),
            models.Index(fields=["gather_at"], condition=Q(gather_at__isnull=False), name="turns_to_gather"),
            models.Index(fields=["merged_into"], condition=Q(merged_into__isnull=False), name="turns_merged"),
            models.Index(fields=["room", "accepted_at"], condition=Q(room__isnull=False), name="turns_by_room"),
            models.Index(
                fields=["room"], condition=Q(room__isnull=False, deadline_at__isnull=False), name="turns_open_by_room"
            ),
            models.Index(fields=["conversation"], condition=Q(phase="interrupted"), name="turns_interrupted"),
            models.Index(fields=["accepted_at", "id"], name="turns_by_age"),
            models.Index(fields=["accepted_at", "id"], condition=Q(state="failed"), name="turns_failed"),
            models.Index(fields=["ended_at"], condition=Q(state="failed"), name="turns_failed_lately"),
            models.Index(fields=["accepted_at", "id"], condition=Q(state="cancelled"), name="turns_cancelled"),
            # For `history.py`. A turn enters these three once, at its end, and accepting it writes none of them.
            models.Index(
                fields=["message_digest", "accepted_at"], condition=Q(deadline_at=None), name="turns_by_message"
            ),
            models.Index(
                fields=["sender_digest", "accepted_at"],
                condition=Q(deadline_at=None, sender_digest__isnull=False),
                name="turns_by_sender",
            ),
            models.Index(
                fields=["channel", "agent", "accepted_at"], condition=Q(deadline_at=None), name="turns_by_channel"
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["key_digest"], name="one_turn_per_message"),
            models.UniqueConstraint(fields=["conversation", "number"], name="one_turn_per_number"),
            models.UniqueConstraint(
                fields=["conversation", "place"], condition=Q(place__isnull=False), name="one_turn_per_place"
            ),
            models.UniqueConstraint(
                fields=["conversation"], condition=Q(phase="running"), name="one_running_turn_per_conversation"
            ),
            models.UniqueConstraint(
                fields=["conversation"],
                condition=Q(question_message_id__isnull=False),
                name="one_open_question_per_conversation",
            ),
            models.CheckConstraint(
                condition=Q(deadline_at__isnull=False) | Q(ended_at__isnull=False) | Q(phase="merged"),
                name="every_wait_has_a_deadline",
            ),
            models.CheckConstraint(condition=Q(due_at=None) | Q(state="accepted"), name="only_accepted_turns_are_due"),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def runner(self) -> Runner:
        runner: Runner = settings.AGENTS[self.agent]
        return runner

    @property
    def policy(self) -> Policy:
        return self.kept_policy or policy_of(self.runner)

    @property
    def said(self) -> Said:
        return said(self.id, self.sender, self.text, self.attachments, self.about)

    @property
    def session(self) -> str:
        return session_key(self.conversation_id, self.session_from)


class Lease(Row):
    """One claim on a turn. Kept as history."""

    id = IdField(primary_key=True, default=new_id)
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="leases")
    conversation_id = IdField()
    agent = models.CharField(max_length=64)
    run = models.IntegerField()
    mode = models.CharField(max_length=8)
    holder = models.CharField(max_length=128)
    claimed_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    period_seconds = models.FloatField(default=0)  # its holder renews by this, whatever other nodes are set to
    expires_at = models.DateTimeField(null=True)  # null once closed
    report_by = models.DateTimeField(null=True)  # its run may have finished unheard, so the deadline waits until then
    closed_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=16, blank=True)  # how its holder ended it, or recovery's verdict
    code = models.CharField(max_length=64, blank=True)
    result_digest = IdField(null=True)  # of what a pull worker ended it with, to tell a repeat from another result

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["agent", "expires_at"], condition=Q(expires_at__isnull=False), name="leases_open")
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["turn"], condition=Q(expires_at__isnull=False), name="one_open_lease_per_turn"
            )
        ]

    def __str__(self) -> str:
        return str(self.id)


class Journal(Row):
    """What a turn knows of its steps, through all of its runs. Its id is the turn's."""

    id = IdField(primary_key=True)
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="+")
    conversation_id = IdField()
    steps = models.IntegerField(default=0)
    trusted = models.BooleanField(default=True)  # until a replay departs from it, or it is restored from a backup
    overlaps = models.BooleanField(default=False)  # some of its steps ran side by side
    longest = models.IntegerField(default=0)  # of its stored results, in characters
    takes = models.JSONField(default=dict)  # for each turn that was taken, the `reached` of that moment

    # These are about the present try.
    reached = models.IntegerField(default=0)  # the highest number among the steps that it has come to
    running = models.IntegerField(default=0)  # steps that it has begun and not ended
    behind = models.IntegerField(default=0)  # ended steps that it has yet to pass
    passed_at = models.DateTimeField(null=True)  # when it last passed one
    owed = models.JSONField(default=list)  # turns that an earlier try took, and that it has yet to take

    class Meta:
        default_permissions = ()


class Step(Row):
    """One effect of a turn. It is begun in one commit before the effect, and ended in another after it."""

    id = IdField(primary_key=True)  # a digest of its turn and key
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="steps")
    conversation_id = IdField()
    number = models.IntegerField()
    key = models.TextField()
    name = models.CharField(max_length=64, blank=True)
    safe = models.BooleanField(default=False)
    run = models.IntegerField()  # that last began it
    part = models.IntegerField(null=True)  # its turn's `answers` then. Null if its run had started, and cannot replay
    answers_digest = IdField(blank=True)  # its turn's then
    lease_id = IdField()  # of the latest try that began or passed it
    passed = models.BooleanField(default=False)  # that try was only given its result
    result = models.TextField(blank=True)  # JSON as text, since PostgreSQL's own type reorders keys and refuses NUL
    begun_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()


class Fetch(Row):
    """A file on a platform, which has to be stored before its turn can run."""

    id = IdField(primary_key=True, default=new_id)
    turn = models.ForeignKey(Turn, models.CASCADE)
    conversation_id = IdField()
    file = models.JSONField()  # as its message describes it
    tries = models.IntegerField(default=0)
    due_at = models.DateTimeField(db_index=True)  # the worker that is fetching it keeps putting this off

    class Meta:
        default_permissions = ()


class AgentHold(models.Model):
    """An agent that refuses everyone. None of its turns is claimed until a probe passes."""

    id = models.CharField(primary_key=True, max_length=64)  # the agent's name
    code = models.CharField(max_length=64)
    held_at = models.DateTimeField()

    class Meta:
        default_permissions = ()


class RefusedMessage(models.Model):
    """A message that a full backlog turned away. It will come again, perhaps after a /stop that means it."""

    id = IdField(primary_key=True)  # the `key_digest` that its turn will have
    sender_digest = IdField(db_index=True)  # of its conversation and sender
    stopped = models.BooleanField(default=False)
    refused_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()


class DeferredMessage(models.Model):
    """A message that a listener has taken from its platform, and that cannot be a turn just yet."""

    channel = models.ForeignKey(Channel, models.CASCADE)
    key_digest = IdField(unique=True)
    message = models.JSONField()

    class Meta:
        default_permissions = ()


class RemoteCancel(models.Model):
    """Work to stop at an agent. It has its own copy of the handle, which a retry takes from the turn."""

    id = IdField(primary_key=True, default=new_id)
    turn_id = IdField()
    agent = models.CharField(max_length=64)
    handle = models.JSONField(null=True)
    tries = models.IntegerField(default=0)
    due_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)


class Heartbeat(models.Model):
    """When a process last reached the database."""

    class Role(models.TextChoices):
        WEB = "web"
        WORKER = "worker"

    name = models.CharField(primary_key=True, max_length=128)
    role = models.CharField(max_length=8, choices=Role)
    seen_at = models.DateTimeField()
    stopped = models.BooleanField(default=False)  # it left on purpose, or is retiring
    knows = models.JSONField(default=dict)  # of its configuration, as in `recovery/hosts.py`

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class BackupStamp(models.Model):
    """Found only in a backup's copy. While it is there, the database is known to be behind what really happened."""

    taken_at = models.DateTimeField()
    paused_before = models.JSONField(default=list)  # ids of the channels that an operator had paused

    class Meta:
        default_permissions = ()


class Incident(models.Model):
    """A concern that the operator has been alerted to, until it is over."""

    key = models.CharField(primary_key=True, max_length=200)
    opened_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
