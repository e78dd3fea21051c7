"""What the host tells the guard, and what the guard reports. The fast path imports this module."""

from __future__ import annotations

from typing import NamedTuple

# In the guard. The host has both folders in its state folder.
OWN, SHARED = "/run/pibox/guard-state", "/run/pibox/guard-approvals"
REPORT = "report.json"  # in OWN
FOR_THE_BOX = "box"  # in OWN: the settings that were set aside, which git in the box still gets
APPROVED = "approved"  # in SHARED: on each line, the digest of a change that `pibox trust` has approved
UNDO = "undo"  # in SHARED: a folder that an undo touches before each write
UNDO_SIGNAL = "/run/pibox/undo"  # where the undo has that folder
IN_THE_BOX = "/run/pibox/guard"  # where the box has FOR_THE_BOX
EMPTIES = "/run/pibox/empty"  # with an empty `file` and `folder`
READY = "/dev/shm/ready"


class Plan(NamedTuple):
    folder: str  # the workspace
    roots: dict[str, str]  # each folder of the host that the box can write, with its path in the box
    configs: list[str]  # those of the user's own git configs that lie in such a folder
    hidden: list[str]  # relative to the workspace
    uid: int
    gid: int


class GuardReport(NamedTuple):
    aside: list[list[str]]  # the fields of each `Change`
    notes: list[str]
    paused: str = ""  # why the box is paused, if it is
    cause: str = ""  # the digest of the change whose approval ends that pause
