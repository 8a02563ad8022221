"""A child process with threads, which prints how many of a signal it was sent.

A real-time signal is queued as often as it is sent, where repeats of another would merge.
"""

import os
import signal
import sys
import threading
import time

import ranktape

number = int(sys.argv[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [number])
if os.fork():
    os.wait()
    sys.exit()

for _ in range(8):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
with ranktape.range("wait"):
    time.sleep(3)
signal.sigwait([number])
received = 1
while signal.sigtimedwait([number], 0.5):
    received += 1
print("received", received)
