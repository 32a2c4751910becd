"""What can go wrong with a monitor's database."""


class StoreError(OSError):
    """A monitor's database cannot be used. Every call that has returned is still in it."""


class StoreLockedError(StoreError):
    """Another monitor is writing to the file."""


class StoreFullError(StoreError):
    """The disk took no more. The call changed nothing, and can be repeated once there is room."""


class StoreDamagedError(StoreError):
    """The database is damaged, or is not a monitor's."""


class Conflict(StoreError):
    """The database undid a transaction so that another could go on. Repeating it will do."""


class Damage(Exception):
    """Content that cannot have been written so. It reaches the user as ``StoreDamagedError``."""
