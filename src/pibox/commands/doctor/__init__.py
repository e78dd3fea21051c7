"""`doctor`: checks what a box or a native install needs. It builds, pulls and repairs nothing."""
