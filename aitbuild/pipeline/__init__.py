"""The steps that turn a manifest into a prefix: export, plan, check, compile, pack, link, verify and publish."""
