"""Draws a flight's path and call times: python plot.py flight.csv flight.png"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from drone import PERIOD, obstacle

flight = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
figure, (path, calls) = plt.subplots(1, 2, figsize=(11, 3.6), width_ratios=(3, 2), layout="constrained")

path.add_patch(plt.Circle(obstacle["centre"], obstacle["radius"], color="0.75", label="obstacle"))
path.plot(flight["target_x"], flight["target_height"], "--", color="0.4", linewidth=1, label="target")
path.plot(flight["x"], flight["height"], label="drone")
for pose in flight[::15]:
    arms = 0.12 * np.array([-1, 1])
    path.plot(pose["x"] + arms * np.cos(pose["tilt"]), pose["height"] + arms * np.sin(pose["tilt"]), "k")
path.set(title="Path", xlabel="x / m", ylabel="height / m", aspect="equal")
path.legend(loc="upper center", frameon=False)

times = flight["call_us"]
calls.plot(flight["time"], times, ".", markersize=3)
title = f"Calls at {1 / PERIOD:.0f} Hz: median {np.median(times):.0f} µs, longest {times.max():.0f} µs"
calls.set(title=title, xlabel="time / s", ylabel="call / µs", ylim=(0, None))
figure.savefig(sys.argv[2], dpi=90)
