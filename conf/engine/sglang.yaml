kind: sglang
version: 1.0.1
image: lmsysorg/sglang:v{version}
when:
  - match: {hardware.arch: gfx942}
    set: {engine.version: 0.5.16, engine.image: "lmsysorg/sglang:v{version}-rocm720-mi30x"}
  - match: {hardware.arch: gfx950}
    set: {engine.version: 0.5.16, engine.image: "lmsysorg/sglang:v{version}-rocm720-mi35x"}
