"""Messages of more than 2^31 elements: mpiexec -n 2 python -m benchmarks.mpi.large

Each rank needs 4.3 GB, which is why this is no test.
"""

import aotxla

COUNT = 2**31 + 5
MODULE = f"""HloModule large, replica_count=2
largest {{ a = s8[] parameter(0) b = s8[] parameter(1) ROOT c = maximum(a, b) }}
ENTRY main {{
  own = s8[] parameter(0)
  all = s8[{COUNT}] broadcast(own), dimensions={{}}
  sent = s8[{COUNT}] COLLECTIVE
  ROOT samples = slice(sent), slice={{[0:{COUNT}:{COUNT // 4}]}}
}}"""

for collective, expected in (("all-reduce(all), to_apply=largest", 7), ("collective-broadcast(all)", 3)):
    f = aotxla.compile(MODULE.replace("COLLECTIVE", collective), mpi=True, threads=1)
    assert f(*f.shard([3, 7])).tolist() == [expected] * 5
    print(f"{collective}: right on rank {f.communicator.rank}")
