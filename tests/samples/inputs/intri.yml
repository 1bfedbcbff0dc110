%YAML 1.2
---
names:
   - "1"
   - "2"
   - "3"
   - "10"
   - none
K_1: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 170., 0., 46., 0., 172., 65., 0., 0., 1. ]
dist_1: !!opencv-matrix
   rows: 1
   cols: 4
   dt: d
   data: [ -0.40000000000000002, 0.10000000000000001, 0.002, -0.001 ]
K_2: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 170., 0., 46., 0., 172., 65., 0., 0., 1. ]
dist_2: !!opencv-matrix
   rows: 1
   cols: 5
   dt: d
   data: [ -0.40000000000000002, 0.10000000000000001, 0.002, -0.001, 0. ]
K_3: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 170., 0., 46., 0., 172., 65., 0., 0., 1. ]
dist_3: !!opencv-matrix
   rows: 1
   cols: 4
   dt: d
   data: [ -0.40000000000000002, 0.10000000000000001, 0.002, -0.001 ]
K_10: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 170., 0., 46., 0., 172., 65., 0., 0., 1. ]
dist_10: !!opencv-matrix
   rows: 1
   cols: 4
   dt: d
   data: [ -0.40000000000000002, 0.10000000000000001, 0.002, -0.001 ]
K_11: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 170., 0., 46., 0., 172., 65., 0., 0., 1. ]
dist_11: !!opencv-matrix
   rows: 1
   cols: 4
   dt: d
   data: [ -0.40000000000000002, 0.10000000000000001, 0.002, -0.001 ]
