// The options that shape a network, declared as in run_options.inc. A preset lists those that it takes, and may
// give them other defaults.

// Backbones
OPTION(std::string, backbone, "extractor", "What turns images into features", .marks = kAnyCase)
OPTION(int64_t, width, 64, "Channels of the backbone's first stage; later ones are wider", .least = 1, .most = 1e5)
OPTION(std::string, variant, "", "timm's name for a size of the backbone, such as resnet50; by default the smallest", .marks = kAnyCase)
OPTION(int64_t, blocks, 12, "The transformer's blocks", .least = 1, .most = 100)
OPTION(int64_t, depths, 1, "How many of those blocks, evenly spaced up to the last, the head sees", .least = 1, .most = 100)
OPTION(BackbonePrecision, backbone_precision, BackbonePrecision::kFp32, "How a frozen transformer multiplies on a CPU; auto, which pretrained weights bring, takes the fastest that this CPU has")
OPTION(int64_t, channels, 256, "Channels of the convolution before the primary capsules", .least = 1, .most = 1e6)
OPTION(int64_t, filters, 2048, "The dilated filters that a signal passes through", .least = 16, .most = 1e6)
OPTION(int64_t, stages, 2, "The extractor's stages of three convolutions", .least = 1, .most = 3)
OPTION(Activation, activation, Activation::kElu, "After each convolution")
OPTION(double, elu_gain, 24, "With ELU, capsnet's first convolution starts this many times as large, so that its outputs reach the bend", .least = 1, .most = 1e3, .needs = {{Key::activation, "elu"}})
OPTION(bool, batch_norm, false, "After each of the backbone's convolutions")
OPTION(bool, muon, false, "Train the convolutions of capsnet, or of an extractor with batch norm, by Muon")
OPTION(ResnetStem, resnet_stem, ResnetStem::kAuto, "The ResNet's first layer; imagenet shrinks by 4, and auto takes it above 64 pixels", .key = "stem")
OPTION(bool, pyramid, false, "The head also sees the ResNet's second and third layers")
OPTION(bool, mirror, false, "Predict from each image and its mirror image", .needs = {{Key::augment, "flip"}}, .harm = "shows the model mirror images that it has never learnt from")

// Heads
OPTION(Attention, attention, Attention::kCbam, "Between the backbone and the head")
OPTION(std::string, head, "capsules", "depths, in which each class routes over the patches; capsules; positions or tokens, which route every position to the classes; or linear, which shows what routing adds", .marks = kAnyCase)
OPTION(bool, routed, true, "For numbers, masks and anomalies: off leaves the routing out, which shows what it adds")
OPTION(int64_t, grid, 8, "A larger feature map is pooled down to this side", .least = 1, .most = 1e5, .needs = {kCapsuleHead})
OPTION(PoolingKind, pooling, PoolingKind::kMean, "rms, the root mean square, favours small objects")
OPTION(int64_t, primary_types, 32, "Primary capsules at each position", .least = 1, .most = 1e5, .needs = {kCapsuleHead})
OPTION(int64_t, primary_dims, 8, "Dimensions of a primary capsule", .least = 1, .most = 1024, .needs = {kCapsuleHead})
OPTION(int64_t, class_dims, 16, "Dimensions of a class capsule", .least = 1, .most = 1024, .needs = {kHeadOfVectors})
OPTION(int64_t, iterations, 3, "Routing iterations; 1 is uniform routing", .least = 1, .most = 32, .needs = {kHeadOfVectors, unless(Key::routing, "self")})
OPTION(std::string, routing, "dynamic", "dynamic, self, inverted, variational, or the name of a rule that your Python program registers", .needs = {kCapsuleHead})
OPTION(bool, decoder, true, "Reconstruct the image from its class capsule", .needs = {kCapsuleHead})
OPTION(double, reconstruction_weight, 0.0005, "Weight of the decoder's summed squared error", .most = 1e3, .needs = {kCapsuleHead, {Key::decoder, true}})

// Matrix capsules
OPTION(MatrixStem, matrix_stem, MatrixStem::kPaper, "One 5x5 convolution, or three 3x3 with batch norm", .key = "stem")
OPTION(HiddenLayer, hidden, HiddenLayer::kPlain, "The convolutional capsule layer")
OPTION(int64_t, hidden_types, 32, "Convolutional capsules at each position", .least = 1, .most = 1e5)
OPTION(bool, coordinates, false, "Votes for a class carry their child's place")

// The autoencoder
OPTION(InfomaxForm, form, InfomaxForm::kContrastive, "contrastive matches each image with a distorted view of it, through deep-capsnet's backbone; paper is Bao et al.'s network")
OPTION(int64_t, code_dims, 256, "Dimensions of the global code", .least = 8, .most = 1e5)
OPTION(int64_t, capsules, 10, "Routed capsules, where there are no labels", .least = 2, .most = 1e4)
OPTION(double, global_weight, 1, "Weight of the mutual information between the code and the map, or the other view's code", .most = 1e3)
OPTION(double, local_weight, 1, "Weight of that between each position and the code", .most = 1e3, .needs = {{Key::form, "paper"}})
OPTION(double, prior_weight, 0.01, "Weight of the code's divergence from N(0, I)", .most = 1e3)
OPTION(double, margin_weight, 30, "Weight of the margin loss, on labelled images", .most = 1e3)
