"""Conversation state: what must be remembered from one turn to the next, wherever that turn lands."""

from typing import TYPE_CHECKING

from evaltrace._conversations._batching import BatchingStore
from evaltrace._conversations._embedded import EmbeddedStore
from evaltrace._conversations._open import shared_store
from evaltrace._conversations._store import Change, Facts, Kind, Store, StoreAway, name_of

if TYPE_CHECKING:
    from evaltrace._conversations._valkey import ValkeyStore
