// An activation's functor with its type put aside, so that the torch side is compiled once for them all.
#pragma once

#include <utility>

#include "functors.h"
#include "table.h"  // written by _codegen.py

namespace custom_ops {

template <class... Functors>
struct FunctorList {
  template <class Functor>
  static constexpr int index_of() {
    int index = 0;
    (void)((std::is_same_v<Functor, Functors> || (++index, false)) || ...);
    return index;
  }
};

using AllFunctors = FunctorList<ALL_FUNCTORS>;

class AnyActivation {
 public:
  template <class Functor>
  explicit AnyActivation(const Functor& functor) : kind_(AllFunctors::index_of<Functor>()) {
    static_assert(sizeof functor <= sizeof words_, "give AnyActivation more words");
    if constexpr (!std::is_empty_v<Functor>) memcpy(words_, &functor, sizeof functor);
  }

  template <class Functor>
  HOST_DEVICE bool holds() const { return kind_ == kKindOf<Functor>; }

  template <class Functor>
  HOST_DEVICE Functor as() const {
    union Storage {
      HOST_DEVICE Storage() {}
      Functor functor;
    } storage;
    memcpy(static_cast<void*>(&storage), words_, sizeof storage);
    return storage.functor;
  }

  bool keeps_result() const { return keeps_result(AllFunctors()); }

 private:
  template <class Functor>
  static constexpr int kKindOf = AllFunctors::index_of<Functor>();

  template <class... Functors>
  bool keeps_result(FunctorList<Functors...>) const {
    return ((requires { Functors::kKeepsResult; } && holds<Functors>()) || ...);
  }

  int kind_;
  uint32_t words_[7] = {};
};

// The first of the functors that covers these parameters.
template <class First, class... Rest, class... Parameters>
AnyActivation first_covering(FunctorList<First, Rest...>, Parameters... parameters) {
  if constexpr (sizeof...(Rest) > 0) {
    if (!First::covers(parameters...)) return first_covering(FunctorList<Rest...>(), parameters...);
  }
  return AnyActivation(First(parameters...));
}

}  // namespace custom_ops
