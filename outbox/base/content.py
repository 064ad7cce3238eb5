"""What may be stored: the limits on text, ids, attachments and context, and the cleaning of each."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_TEXT_BYTES = 1024 * 1024
MAX_CONTEXT_BYTES = 64 * 1024
MAX_CONTEXT_DEPTH = 32
MAX_ID_LENGTH = 512
MAX_REFERENCE_LENGTH = 2048
MAX_ATTACHMENTS = 64

UNSTORABLE = re.compile("[\0\ud800-\udfff]")
CODE = re.compile(r"[\w.:-]{1,64}", re.ASCII)


def clean(value: Any) -> Any:
    """Replace NUL and lone surrogates, which PostgreSQL and UTF-8 cannot hold."""
    return UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value


def as_code(value: str) -> str:
    """Codes are logged and shown. Anything that reads like a sentence may quote a message, so it is dropped."""
    return value if CODE.fullmatch(value) else "other"


def check_text(text: str) -> str:
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError("must be at most 1 MiB in UTF-8")
    return text


def check_json(value: Any) -> Any:
    """Return a storable copy of an opaque JSON value, or raise ValueError."""
    value = _clean_tree(value, MAX_CONTEXT_DEPTH)
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise ValueError("must not hold NaN or infinity") from None
    if len(encoded.encode()) > MAX_CONTEXT_BYTES:
        raise ValueError("must be at most 64 KiB as JSON")
    return value


def _clean_tree(value: Any, levels_left: int) -> Any:
    if not isinstance(value, dict | list):
        return clean(value)
    if not levels_left:
        raise ValueError(f"must be at most {MAX_CONTEXT_DEPTH} levels deep")
    if isinstance(value, list):
        return [_clean_tree(item, levels_left - 1) for item in value]
    return {clean(key): _clean_tree(item, levels_left - 1) for key, item in value.items()}


Text = Annotated[str, BeforeValidator(clean), AfterValidator(check_text)]
Label = Annotated[str, Field(max_length=MAX_ID_LENGTH), BeforeValidator(clean)]
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), BeforeValidator(clean)]
Reference = Annotated[str, Field(max_length=MAX_REFERENCE_LENGTH), BeforeValidator(clean)]
Code = Annotated[Id, AfterValidator(as_code)]
Opaque = Annotated[Any, BeforeValidator(check_json)]
Context = Annotated[dict[str, Any], BeforeValidator(check_json)]


class Strict(BaseModel):
    """Input from outside: a mistyped key is an error, and no error quotes a value."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def null_means_left_out(cls, given: Any) -> Any:
        if not isinstance(given, dict) or None not in given.values():
            return given
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: value for key, value in given.items() if value is not None or key not in optional}


class Attachment(Strict):
    """A stored file, by its `id`. Or a reference, whose `url` or `path` passes through unopened."""

    id: Id | None = Field(None, description="What `POST /files` answered.")
    url: Reference | None = Field(None, description="Where the file is, if it is not stored here.")
    path: Reference | None = Field(None, description="The same, on a disk.")
    type: Label | None = Field(None, description="Its media type, such as `image/png`.")
    name: Label | None = Field(None, description="Its file name.")
    size: int | None = Field(None, ge=0, lt=2**53, description="In bytes.")
    missing: Code | None = Field(None, description="Why the service could not get the file.")

    @model_validator(mode="after")
    def has_a_place(self) -> Self:
        if not (self.id or self.url or self.path or self.missing):
            raise ValueError("needs an id, a url or a path")
        return self

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.name, self.url or self.path]))


Attached = dict[str, Any]  # an attachment, as it is stored and handed on
Attachments = Annotated[tuple[Attachment, ...], Field(max_length=MAX_ATTACHMENTS)]


def stored(attachments: Attachments) -> list[Attached]:
    return [attachment.model_dump(exclude_none=True) for attachment in attachments]


def tail(text: str, length: int) -> str:
    """The end of a text that is too long, such as a draft, whose newest words matter most."""
    return text if len(text) <= length else f"…{text[len(text) - length + 1 :]}"
