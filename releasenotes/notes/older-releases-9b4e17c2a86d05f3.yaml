---
features:
  - |
    One package now serves Octavia 12 to 19, which is OpenStack 2023.1 and later, on Python 3.10 to
    3.13. Install it under your release's upper constraints. ``docs/install.md`` says what was run.
fixes:
  - |
    With Neutron 22, a router's gateway is no longer taken for an interface.
