# vtwm import snap_assembly.hdf5 --map benchmarks/maps/snap_assembly.yaml --out data/snap
force: force
peak: force_norm_peak
signals:
  torque: {keys: torque, unit: N*m, role: forecast}
  position: {keys: position, unit: m}
  rpy: {keys: rpy, unit: rad}
