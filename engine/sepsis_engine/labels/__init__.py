"""Who had sepsis, and when, by a published definition. Nothing here reaches a model's inputs."""
