"""One typed function per command: options and a listener in, a result out. Nothing here prints."""
