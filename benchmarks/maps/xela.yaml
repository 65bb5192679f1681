# vtwm import tactile_prediction_flat_dataset --map benchmarks/maps/xela.yaml --out data/xela
# The source is a checkout of imanlab/tactile_prediction_flat_dataset. Its markers are the object's state, so stay out.
rate_hz: 20
files:
  sensor1: {path: "*/xela_sensor1.csv", rate_hz: "*/meta_data.csv"}
  sensor2: {path: "*/xela_sensor2.csv", rate_hz: "*/meta_data.csv"}
  robot: {path: "*/robot_state.csv", rate_hz: "*/meta_data.csv"}
signals:
  pad1: {keys: sensor1, unit: counts, shape: [4, 4, 3], role: forecast}
  pad2: {keys: sensor2, unit: counts, shape: [4, 4, 3], role: forecast}
proprio: robot
tags: "*/meta_data.csv"
splits: {test: ["test/*"]}
