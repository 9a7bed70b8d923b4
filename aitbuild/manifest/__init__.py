"""The files that users keep: manifests, target files and tuning locks."""
