// Which of torch's devices the kernels run on. Only device-neutral headers: c10/cuda needs a CUDA build of torch.
#pragma once

#include <c10/core/DispatchKey.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "launch.h"

namespace custom_ops {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::CUDA;
inline constexpr c10::DispatchKey kDispatchKey = c10::DispatchKey::CUDA;

inline bool is_gpu(c10::Device device) { return device.is_cuda(); }

inline Stream current_stream(c10::Device device) {
  return {device.index(), c10::impl::getDeviceGuardImpl(kDeviceType)->getStream(device).native_handle()};
}

}  // namespace custom_ops
