"""All that is needed to write an adapter. docs/writing-adapters.md shows how.

Subclass `ModelAdapter` for a model that answers one request at a time, or `AgentAdapter` for an SDK
that has a loop of its own. `RemoteAdapter` runs either kind in another process. The bundled
adapters use nothing of the runtime but what is here.
"""

from kedi_actors import text
from kedi_actors.adapter.base import Adapter, AgentAdapter, ModelAdapter, event_loop, host_library
from kedi_actors.adapter.remote import RemoteAdapter, serve_worker
from kedi_actors.adapter.remote.messages import Link
from kedi_actors.bridge.job import cancel_with
from kedi_actors.bridge.sides import Side
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import describe
from kedi_actors.loop.retries import ProviderError
from kedi_actors.loop.turn import OwnAgent, Turn
from kedi_actors.loop.values import (
    AgentTool,
    CallerCancelled,
    Capabilities,
    NeedsApproval,
    Request,
    Setup,
    ToolSpec,
    edit_notice,
)
from kedi_actors.policy.approval import Risk
from kedi_actors.policy.mcp_server import redacted
from kedi_actors.policy.prices import ModelName
from kedi_actors.processes import process_tree
from kedi_actors.processes.peer import Peer, open_peer
from kedi_actors.runtime.backends import LazyAdapter
from kedi_actors.transcript import (
    RESULT_TOOL,
    Attachment,
    Compaction,
    Finish,
    Input,
    Message,
    Notice,
    Opaque,
    Part,
    Prompt,
    Reply,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    new_id,
)
from kedi_actors.transcript.attachments import Gathered
from kedi_actors.transcript.entries import finish_for

__all__ = [
    "RESULT_TOOL",
    "Adapter",
    "AgentAdapter",
    "AgentTool",
    "Attachment",
    "CallerCancelled",
    "Capabilities",
    "Compaction",
    "Finish",
    "Gathered",
    "Input",
    "LazyAdapter",
    "Link",
    "Message",
    "ModelAdapter",
    "ModelName",
    "NeedsApproval",
    "Notice",
    "Opaque",
    "OwnAgent",
    "Part",
    "Peer",
    "Prompt",
    "ProviderError",
    "RemoteAdapter",
    "Reply",
    "Request",
    "Risk",
    "Setup",
    "Side",
    "Text",
    "Tokens",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Turn",
    "cancel_with",
    "describe",
    "edit_notice",
    "event_loop",
    "finish_for",
    "host_library",
    "new_id",
    "open_peer",
    "process_tree",
    "redacted",
    "run_in_thread",
    "serve_worker",
    "text",
]
