title: "Views of people from one photo (Zhu et al., 2018, table 1)"
scales:
  small: [data.protocol=paper, data.test_samples=2000, trainer.max_minutes=20]
rows:
  edn: {label: EDN+L1, preset: edn}
  tvsn: {label: TVSN, preset: tvsn}
  vsap: {label: VSAP, preset: vsap}
  vsap_m: {label: VSAP+M, preset: vsap_m}
  vsap_mf: {label: VSAP+M+F, preset: vsap_mf}
  extrapolation: {label: Zhu et al., preset: extrapolation}
  surround: {label: surround, preset: surround, overrides: [data.behind=0]}
published:
  EDN+L1: {mse: 96.83, ssim: 0.9488, iou: 0.7528}
  TVSN: {mse: 85.35, ssim: 0.9519, iou: 0.8344}
  VSAP: {mse: 131.6, ssim: 0.9527, flow_mse: 34.04, flow_delta_1.25: 0.5222, flow_ncc: 0.8093, iou: 0.7903}
  VSAP+M: {mse: 90.44, ssim: 0.9596, flow_mse: 34.04, flow_delta_1.25: 0.5222, flow_ncc: 0.8093, iou: 0.8907}
  VSAP+M+F: {mse: 87.34, ssim: 0.9617, flow_mse: 13.01, flow_delta_1.25: 0.6288, flow_ncc: 0.8687, iou: 0.8831}
  Zhu et al.: {mse: 72.86, ssim: 0.9670, flow_mse: 2.207, flow_delta_1.25: 0.8630, flow_ncc: 0.9636, iou: 0.9109}
