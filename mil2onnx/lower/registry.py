"""The table of lowerings. `@op("name", since=17)` registers the meaning from ios17 on."""

from irsource.registry import Registry

op = Registry()
