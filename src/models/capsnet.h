#pragma once

#include "models/model.h"

namespace flashcaps::models {

// One convolution, primary capsules, and a capsule for each class by dynamic routing.
Family capsnet_family();

}  // namespace flashcaps::models
