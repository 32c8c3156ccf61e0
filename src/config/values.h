// The text of options' values. Each parser throws UsageError.
#pragma once

#include <vector>

#include "config/options.h"

namespace flashcaps::config {

// "90s", "20m", "1.5h", "1h30m" or a bare number of seconds.
Duration parse_duration(const std::string& text);
// "32" or "56x28".
ImageSize parse_image_size(const std::string& text);
// "2/5"
Fold parse_fold(const std::string& text);

// "kF1, kBalancedAccuracy" -> {"f1", "balanced_accuracy"}
std::vector<std::string> choices_in(std::string_view enumerators);

template <class Choice>
std::string name_of(Choice choice) {
  return choices_in(enumerators(choice))[static_cast<size_t>(choice)];
}

}  // namespace flashcaps::config
