"""What can go wrong with a monitor's database."""


class StoreError(OSError):
    """A monitor's database cannot be used. The rows of earlier calls are safe."""


class StoreLockedError(StoreError):
    """Another monitor is writing to this SQLite file. Close that one, or pass `read_only=True`."""


class StoreFullError(StoreError):
    """The disk is full or failing. The call changed nothing, and can be repeated once there is room."""


class StoreDamagedError(StoreError):
    """The database is damaged, or is not a monitor's. Restore a backup."""


class Conflict(StoreError):
    """The database undid a transaction so that another could go on. Repeating it will do."""


class Damage(Exception):
    """Content that cannot have been written so. It reaches the user as ``StoreDamagedError``."""
