# vtwm import apple_picks.hdf5 --map benchmarks/maps/apple_picks.yaml --out data/apple
force: force
peak: force_norm_peak
signals:
  torque: {keys: torque, unit: N*m, role: forecast}
