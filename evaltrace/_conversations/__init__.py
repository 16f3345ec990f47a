"""Conversation state: what must be remembered from one turn to the next, wherever that turn lands."""

from evaltrace._conversations._embedded import EmbeddedStore
from evaltrace._conversations._store import Change, Facts, Kind, Store, StoreAway, name_of
