source: >-
  From Ma and Peng, "Compact Visuotactile World Models for Lifting: Prediction, Reward Alignment, and Force
  Constraints", arXiv:2609.09597, versions 1 and 2. They used robosuite with squeezing lowering, and the Sparsh
  GelSight data. Results from another simulator, protocol or data set cannot be compared with them.
tables:
- beside: lift
  title: "Published: forecast MAE on ID episodes, N. Their peak persistence holds the model's own decoded peak."
  columns: ["", vision, vision and touch, persistence]
  rows:
  - [version 1 endpoint, 1.058, 0.228, 0.095]
  - [version 1 peak, 2.724, 0.523, 0.498]
  - [version 2 endpoint, 0.939, 0.189, 0.106]
  - [version 2 peak, 2.567, 0.448, 0.444]
  - [version 2 action effect, 1.408, 0.338, 0.413]
- beside: lift
  title: "Published: version 1 control on ID episodes, %"
  columns: [controller, strict lift, joint success]
  rows:
  - [script, "100", "20"]
  - [force feedback, "100", "70"]
  - [clone, "26.7", "20"]
  - [native reward, "20", "10"]
  - [height reward, "93.3", "33.3"]
  - [height reward with margin, "20", "13.3"]
- beside: lift
  title: "Published: version 2 joint success, %"
  columns: [controller, id, geometry, physics, combined, pooled]
  rows:
  - [script, "16.7", "23.3", "6.7", "3.3", "12.5"]
  - [imagination actor-critic, "27.8", "18.9", "1.1", "0.0", "11.9"]
  - [IQL, "35.6", "33.3", "17.8", "13.3", "25.0"]
  - [force feedback, "73.3", "56.7", "60.0", "56.7", "61.7"]
  - [model-assisted feedback, "93.3", "73.3", "55.6", "53.3", "68.9"]
- beside: gelsight
  title: "Published: GelSight force MAE, N"
  columns: [test set, CNN, training mean]
  rows:
  - [sphere, 0.042, 0.119]
  - [sphere batch 6, 0.039, 0.113]
  - [flat, 0.327, 0.138]
  - [sharp, 0.413, 0.124]
