"""A deployment's configuration: `tickseal.toml`, its tables, and the handlers that it names."""

from tickseal.settings.file import SETTINGS_FILE, Settings, load_settings

__all__ = ["SETTINGS_FILE", "Settings", "load_settings"]
