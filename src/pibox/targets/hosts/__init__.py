"""The [hosts] of a config. A host is a machine under a target, so any kind of target can be on one."""
