from pydantic import Field

from gds.core.settings import Callers, Count, Limits, Server


class NoteServer(Server):
    note_takers: Callers = Field((), description="Users who may add notes.")

    @property
    def permissions(self):
        return super().permissions | {"add notes": self.note_takers}


class NoteLimits(Limits):
    note_bytes: Count = Field(100, description="The size of one note.")
