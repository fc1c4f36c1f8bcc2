"""Read a balancer as JSON on standard input, and print HAProxy's configuration."""

import sys

import msgspec

from scalelab_lb.config import render
from scalelab_lb.settings import Balancer

print(render(msgspec.json.decode(sys.stdin.buffer.read(), type=Balancer)))
