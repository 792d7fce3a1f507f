default_branch: main
encoding: utf8
unreleased_version_title: Unreleased
