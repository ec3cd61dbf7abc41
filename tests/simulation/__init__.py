"""The production step function on a fake clock, log and store. A seed replays a run."""
