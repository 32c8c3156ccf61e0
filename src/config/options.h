// Every option as a typed field. The two .inc files declare them.
#pragma once

#include <optional>
#include <string>

#include "base/values.h"

namespace flashcaps::config {

// Users name a choice as its enumerator, in snake case and without the k.
#define FLASHCAPS_CHOICES(Type, ...)         \
  enum class Type : uint8_t { __VA_ARGS__ }; \
  constexpr const char* enumerators(Type /*any*/) { return #__VA_ARGS__; }

FLASHCAPS_CHOICES(Precision, kAuto, kFp32, kBf16)
FLASHCAPS_CHOICES(BackbonePrecision, kAuto, kFp32, kInt16, kInt8)
FLASHCAPS_CHOICES(Augment, kNone, kShift, kFlip)
FLASHCAPS_CHOICES(BestMetric, kAccuracy, kBalancedAccuracy, kF1, kAuc, kLoss, kAveragePrecision)
FLASHCAPS_CHOICES(Activation, kRelu, kElu)
FLASHCAPS_CHOICES(ResnetStem, kAuto, kSmall, kImagenet)
FLASHCAPS_CHOICES(Attention, kCbam, kBam, kNone)
FLASHCAPS_CHOICES(PoolingKind, kMean, kRms)
FLASHCAPS_CHOICES(MatrixStem, kPaper, kDeep)
FLASHCAPS_CHOICES(HiddenLayer, kPlain, kRouted)
FLASHCAPS_CHOICES(InfomaxForm, kContrastive, kPaper)

using Text = std::optional<std::string>;
using Count = std::optional<int64_t>;

struct Duration {
  std::string text;  // As it was typed.
  double seconds;
};

// Names an option, where it is listed and not read.
enum class Key : uint8_t {
#define OPTION(type, key, ...) key,
#include "config/run_options.inc"
//
#include "config/model_options.inc"
#undef OPTION
};

#define OPTION(type, key, value, ...) type key = value;  // NOLINT(readability-redundant-*-init)
struct ModelOptions {
#include "config/model_options.inc"
};
struct Options : ModelOptions {
#include "config/run_options.inc"
};
#undef OPTION

}  // namespace flashcaps::config
