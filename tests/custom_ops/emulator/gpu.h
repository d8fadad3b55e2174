// Replaces csrc/gpu.h: the CPU plays the GPU, and the meta device plays a second one.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DispatchKey.h>

#include "launch.h"

namespace custom_ops {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::CPU;
inline constexpr c10::DispatchKey kDispatchKey = c10::DispatchKey::CPU;

inline bool is_gpu(c10::Device device) { return device.is_cpu() || device.is_meta(); }
inline Stream current_stream(c10::Device) { return {}; }

}  // namespace custom_ops
