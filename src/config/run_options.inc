// The options of a run: OPTION(type, key, default, help, fields of Traits). From each line come its field, its parser,
// its flag, its place in config.json, its Python keyword and its row in the manual.

// The data
OPTION(Text, data, {}, "A folder, file or archive, or a known name such as cifar10", .flag = "DATA", .marks = kCommon | kLocal)
OPTION(Text, unlabeled, {}, "More images, without labels, for infomax-capsnet", .flag = "DATA", .marks = kLocal)
OPTION(double, label_fraction, 1, "Fraction of the training images that keep their labels", .most = 1)
OPTION(bool, strict, false, "Stop at an unreadable image, instead of skipping it", .flag = "")

// The network and where it starts
OPTION(std::string, model, "auto", "The kind of network; auto is the one that the weights start, or else deep-capsnet or signal-capsnet", .flag = "NAME", .marks = kCommon)
OPTION(Text, weights, "auto", "auto, none, hf-hub:OWNER/NAME, tiny-imagenet, or a model", .flag = "WEIGHTS", .marks = kCommon | kLocal)
OPTION(bool, freeze, false, "Keep the backbone's transferred layers as they are", .needs = {unless(Key::weights, nullptr)})
OPTION(double, transfer_rate, 0.5, "Multiplies the learning rate of transferred layers", .least = 1e-6, .most = 1e3, .needs = {unless(Key::weights, nullptr)})
OPTION(Count, views, {}, "Keep a frozen backbone's features of this many views of each image; the first is not augmented", .least = 1, .most = 100, .needs = {{Key::freeze, true}})
OPTION(bool, cross_fit, false, "For head=depths on a frozen backbone: solve for the linear term, and cross-validate in place of holding images out")
OPTION(int64_t, unfreeze, 0, "The last blocks of a frozen backbone that learn all the same", .most = 1000, .needs = {{Key::freeze, true}})
OPTION(int64_t, head_steps, 0, "Steps that train the head alone, before those blocks join in", .most = 1e12, .needs = {unless(Key::unfreeze, 0)})

// Training
OPTION(Count, epochs, {}, "Passes over the data; by default 10, or more where there are few images", .least = 1, .most = 1e6, .flag = "N", .marks = kCommon | kLength)
OPTION(Count, steps, {}, "Steps of the optimiser, in place of epochs", .least = 1, .most = 1e12, .flag = "N", .marks = kLength)
OPTION(std::optional<Duration>, time, {}, "A budget for the whole command, in place of epochs", .flag = "20m", .marks = kCommon | kLength)
OPTION(std::optional<Duration>, latency, {}, "Train the best model that predicts an image in this time on this machine, in batches", .flag = "10ms")
OPTION(Count, patience, {}, "End early after this many epochs without a better validation score", .least = 1, .most = 1e6, .flag = "N")
OPTION(int64_t, batch_size, 128, "Images a step, over all ranks", .least = 1, .most = 1e9, .flag = "N")
OPTION(double, lr, 0.001, "Peak learning rate", .most = 1e38, .flag = "X")
OPTION(double, warmup, 0.05, "Fraction of the run over which the learning rate rises; it then falls to zero", .most = 1)
OPTION(double, weight_decay, 0.01, "AdamW's decay, on all but biases", .most = 100)
OPTION(int64_t, seed, 0, "Seed of the weights, order and augmentation", .most = 1e15, .flag = "N", .marks = kIncidental)
OPTION(Precision, precision, Precision::kAuto, "auto takes bf16 where the hardware has it", .flag = "NAME", .marks = kMayChange)
OPTION(bool, fast_conv, true, "off leaves every convolution to LibTorch")

// The images
OPTION(std::optional<ImageSize>, image_size, {}, "Resize the images; by default to the weights' size, or else their own, up to 64", .flag = "N|HxW")
OPTION(Count, window, {}, "For signals: the length that the model takes; by default that of whole signals, unless they are very long", .least = 8, .most = 65535)
OPTION(std::string, resize, "stretch", "How other proportions are fitted", .choices = {"stretch", "crop", "pad"})
OPTION(Augment, augment, Augment::kShift, "none, shift, or flip, which also shifts", .flag = "NAME", .marks = kCommon)
OPTION(double, shift, 0.05, "Largest shift, as a fraction of the shorter side", .most = 0.5, .needs = {unless(Key::augment, "none")})
OPTION(double, erase, 0, "Side of a square hidden in half the images, as a fraction of the shorter side", .most = 1, .needs = {unless(Key::augment, "none")})
OPTION(double, decoys, 0, "Fraction of the images that are cut in two and must get no class; helps pairs", .most = 0.5)

// Held-out images
OPTION(double, val_fraction, 0.1, "Fraction held out to choose the best epoch", .most = 0.99, .flag = "X")
OPTION(double, test_fraction, 0, "Fraction held out for eval, if the data has no test split", .most = 0.99, .flag = "X", .marks = kCommon)
OPTION(std::optional<Fold>, fold, {}, "Hold out the Ith of K folds, in place of test_fraction", .flag = "I/K")
OPTION(bool, fold_tests, false, "The fold is for testing, even if the data has a test split", .needs = {unless(Key::fold, nullptr)})
OPTION(int64_t, split_seed, 0, "Seed of the held-out images and of limit", .most = 1e15, .marks = kIncidental)
OPTION(Count, limit, {}, "Use a seeded sample of this many training images", .least = 1, .most = 1e12, .flag = "N")
OPTION(bool, balance, false, "Draw every class equally often")
OPTION(double, false_alarms, 0.05, "For anomalies: the share of new good images that may be called anomalous", .least = 1e-4, .most = 0.5)
OPTION(BestMetric, best_metric, BestMetric::kAccuracy, "What chooses the best epoch")

// The machine
OPTION(std::string, device, "auto", "auto, cpu or cuda[:N]", .flag = "NAME", .marks = kCommon | kLocal | kIncidental)
OPTION(Count, threads, {}, "CPU threads; by default all cores", .least = 1, .most = 1024, .flag = "N", .marks = kLocal | kIncidental)

// Where things are in the data. Every command that reads data takes these.
OPTION(std::string, task, "auto", "What to learn: one label an image, several labels, numbers, masks or anomalies", .choices = {"auto", "label", "labels", "numbers", "masks", "anomalies"}, .marks = kLayoutHint)
OPTION(Text, ignore_value, {}, "The value or #rrggbb colour of a mask's unlabelled pixels, or none; by default 255 if the others are small", .marks = kLayoutHint)
OPTION(Count, tile, {}, "For masks: larger images are cut into tiles of about this side; 0 never cuts them", .most = 1e5, .marks = kLayoutHint)
OPTION(Text, images_key, {}, "The array of images, or the column of paths", .marks = kLayoutHint)
OPTION(Text, labels_key, {}, "The array or column of labels; columns of numbers, with commas between; or a part of the masks' paths", .marks = kLayoutHint)
OPTION(Text, label_pattern, {}, "A regular expression whose first group, in an image's path, is its label", .marks = kLayoutHint)
OPTION(Text, label_separator, {}, "What parts the labels in one cell: a character, space, newline, or none. Any but none means several labels an image", .marks = kLayoutHint)
OPTION(Text, groups_key, {}, "The array or column of groups, which stay within one split; or none", .marks = kLayoutHint)
OPTION(Text, group_pattern, {}, "A regular expression whose first group, in an image's path, is its group", .marks = kLayoutHint)
OPTION(Text, axes, {}, "The order of an array's axes, such as nhwc, nchw or hwn; for signals ncl, nlc or nl", .marks = kLayoutHint)
OPTION(std::string, layout, "auto", "Overrules how the data is recognised, and the checks that could refute that", .choices = {"auto", "folders", "subfolders", "csv", "arrays", "idx", "cifar"}, .marks = kLayoutHint)
