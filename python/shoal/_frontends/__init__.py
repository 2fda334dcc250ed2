"""The trainers and the commands. Each is an adapter to the layers below."""
