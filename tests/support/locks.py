from pibox.project.lock.file import Lock, parse, read_bytes


def read_lock(file):
    return parse(read_bytes(file), file, Lock)
