// The threads of a block that wait for each other: each has a stack, and runs until it yields to the next.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

class Fibers {
 public:
  static constexpr uint32_t kMost = 1024;

  static Fibers& of_this_thread() {
    thread_local const auto fibers = std::make_unique<Fibers>();
    return *fibers;
  }

  uint32_t current() const { return current_; }
  uint32_t round() const { return round_; }
  void yield() { jump(places_[current_], scheduler_); }

  void run(uint32_t threads, std::function<void(uint32_t)> body) {
    body_ = std::move(body);
    for (; made_ < threads; ++made_) make(current_ = made_);
    for (ended_ = 0; ended_ == 0; ++round_) {
      for (current_ = 0; current_ < threads; ++current_) jump(scheduler_, places_[current_]);
    }
    if (ended_ != threads) {
      made_ = 0;
      throw std::runtime_error("some threads of a block wait for others that have ended");
    }
  }

 private:
  // The compiler's own jumps make no system call, as swapcontext does.
  using Place = void* [5];
  static constexpr size_t kStackBytes = (32 << 10) + 192;  // no power of two, which would crowd the cache's sets

  __attribute__((noipa)) static void go(Place& to) { __builtin_longjmp(to, 1); }

  __attribute__((noipa)) static void jump(Place& from, Place& to) {
    if (__builtin_setjmp(from) == 0) go(to);
  }

  __attribute__((noipa)) void make(uint32_t thread) {
    getcontext(&context_);
    context_.uc_stack = {stacks_.get() + thread * kStackBytes, 0, kStackBytes};
    makecontext(&context_, loop, 0);
    if (__builtin_setjmp(scheduler_) == 0) setcontext(&context_);
  }

  static void loop() {
    for (Fibers& self = of_this_thread();; ++self.ended_) {
      self.yield();
      self.body_(self.current_);
    }
  }

  std::unique_ptr<char[]> stacks_{new char[kMost * kStackBytes]};
  std::function<void(uint32_t)> body_;
  ucontext_t context_;
  Place scheduler_, places_[kMost];
  uint32_t made_ = 0, current_ = 0, ended_ = 0, round_ = 0;
};
