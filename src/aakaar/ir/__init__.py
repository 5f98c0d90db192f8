"""The intermediate representations: data, printers and verifiers, with no policy."""
