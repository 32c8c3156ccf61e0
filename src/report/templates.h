#pragma once

#include <map>
#include <string>
#include <string_view>

namespace flashcaps::report {

// The files in templates/, by name. The build writes the definition.
const std::map<std::string, std::string_view>& templates();

}  // namespace flashcaps::report
