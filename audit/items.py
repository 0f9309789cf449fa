"""The 23 items of the published audit of the Gekko ML framework, under its numbers."""

from collections.abc import Callable

from backcheck.audit.behaviour import data, packaging, persistence, training
from backcheck.audit.behaviour import initializers as own_initializers
from backcheck.audit.checks import (
    adam,
    batching,
    build,
    files,
    initializers,
    linear,
    networks,
    operations,
    types,
)
from backcheck.audit.faults import activations, dense, losses, norms, optimizers, windows
from backcheck.audit.faults import data as data_faults
from backcheck.audit.faults import training as training_faults
from backcheck.audit.records import Fault, Item
from backcheck.audit.rulings import Ruling
from backcheck.audit.subject import Subject


def numerical(
    number: int, wrong: str, check: Callable[[Subject, str], Ruling], ops: str, fault: Fault
) -> Item:
    """An item that is checked on each implementation of the operations `ops`."""
    names = tuple(ops.split())
    return Item(
        number, "numerical", wrong, lambda s: s.rule_each(check, *names), [fault], operations=names
    )


ITEMS = [
    numerical(
        1,
        "Linear draws new weights in every forward pass",
        linear.keeps_its_weights,
        "linear",
        Fault([dense.redrawn_weights], "two identical calls"),
    ),
    numerical(
        2,
        "Linear multiplies elementwise, not as matrices",
        linear.multiplies_matrices,
        "linear",
        Fault(dense.elementwise_product, "one element, not a row"),
    ),
    numerical(
        3,
        "Backward gives each layer the network's input, not its own",
        networks.gives_layers_their_input,
        "sequential mlp",
        Fault([dense.network_input_everywhere], "network's input"),
    ),
    numerical(
        4,
        "The bias gradient is summed over features, not the batch",
        linear.sums_bias_over_batch,
        "linear",
        Fault(dense.bias_summed_over_features, "summed over the features"),
    ),
    numerical(
        5,
        "Softmax's backward is the sigmoid's derivative",
        operations.softmax_has_its_jacobian,
        "softmax",
        Fault(activations.softmax_as_sigmoid, "diagonal"),
    ),
    numerical(
        6,
        "Softmax overflows: the row maximum is not subtracted",
        operations.softmax_is_stable,
        "softmax",
        Fault(activations.softmax_unshifted, "maximum is not subtracted"),
    ),
    Item(
        7,
        "behavioural",
        "The initializers exist, but no layer uses them",
        initializers.layers_use_initializers,
        [Fault([training_faults.initializer_unused], "a layer that is given")],
        behaviour=own_initializers.layers_use_their_initializer,
    ),
    Item(
        8,
        "behavioural",
        "The He initializer cannot be called from outside",
        initializers.he_can_be_called,
        not_put_back="Python has no private members",
        behaviour=own_initializers.each_initializer_works,
    ),
    Item(
        9,
        "feature",
        "There is no convolution, pooling or Flatten",
        operations.has_image_layers,
        [
            Fault([windows.flipped_kernel], "output is wrong in conv2d", "a flipped kernel"),
            Fault(windows.maximum_from_zero, "output is wrong in max_pool2d", "a maximum from 0"),
            Fault(windows.area_forgotten, "grad.x is wrong in avg_pool2d", "no division in dx"),
            Fault(windows.unflattened_by_columns, "grad.x is wrong in flatten", "dx by columns"),
        ],
        operations=("conv2d", "max_pool2d", "avg_pool2d", "flatten"),
    ),
    Item(
        10,
        "feature",
        "There is no LayerNorm or BatchNorm",
        operations.has_norms,
        [
            Fault(norms.mean_term_missing, "mean(dy*weight)", "a term dropped from dx"),
            Fault(
                [norms.statistics_as_constants],
                "grad.x is wrong in batch_norm",
                "batch statistics taken for constants",
            ),
        ],
        operations=("layer_norm", "batch_norm"),
    ),
    Item(
        11,
        "feature",
        "There is no cross-entropy loss",
        operations.has_cross_entropy,
        [Fault([losses.gradient_not_averaged], "batch size", "a gradient that is not averaged")],
        operations=("cross_entropy",),
    ),
    Item(
        12,
        "behavioural",
        "A loss can lack its value or its gradient, and MAE does",
        operations.losses_have_gradients,
        [Fault([losses.mae_without_gradient], "mae gives no gradient")],
        operations=("mae",),
        behaviour=training.incomplete_loss_is_refused,
    ),
    Item(
        13,
        "behavioural",
        "Accuracy, which has no gradient, passes for a loss",
        types.metric_is_refused,
        [Fault([training_faults.metric_is_a_loss], "goes through")],
        behaviour=training.accuracy_counts_right_answers,
    ),
    numerical(
        14,
        "Adam shares one m and one v among all parameters",
        adam.moments_are_separate,
        "adam adamw",
        Fault([optimizers.shared_moments], "changes the update of another"),
    ),
    numerical(
        15,
        "Adam sends weights down the branch for biases, so their v is never updated",
        adam.weights_have_second_moment,
        "adam adamw",
        Fault([optimizers.weights_take_bias_branch], "move differently"),
    ),
    numerical(
        16,
        "Adam's second moment takes g to the power g, not g²",
        adam.gradient_is_squared,
        "adam adamw",
        Fault([optimizers.gradient_to_its_own_power], "g^g"),
    ),
    Item(
        17,
        "behavioural",
        "Every batch is the whole data set",
        batching.batches_are_slices,
        [Fault([data_faults.whole_set_each_time], "each batch has all")],
        behaviour=data.epochs_are_shuffled_anew,
    ),
    Item(
        18,
        "behavioural",
        "The number of batches follows the elements, not the rows",
        batching.count_follows_rows,
        [Fault([data_faults.starts_count_elements], "with 1 feature, and")],
    ),
    Item(
        19,
        "feature",
        "There is no data loader, scaling or validation split",
        files.reads_idx,
        [Fault([data_faults.images_transposed], "pixels differ", "images read column by column")],
        behaviour=data.idx_files_load,
    ),
    Item(
        20,
        "behavioural",
        "All batches of an epoch are built up front",
        batching.batches_are_lazy,
        [Fault([data_faults.all_batches_up_front], "all the batches")],
    ),
    Item(
        21,
        "feature",
        "A model cannot be saved or loaded",
        files.parameters_survive,
        [Fault([data_faults.biases_not_loaded], "bias differs", "a loader that skips biases")],
        behaviour=persistence.parameters_survive,
    ),
    Item(
        22,
        "packaging",
        "The build depends on one developer's paths",
        build.build_is_portable,
        not_put_back="it would take an edit of the installed files",
        behaviour=packaging.no_local_paths,
    ),
    Item(
        23,
        "behavioural",
        "Everything is in double precision",
        types.is_single_precision,
        [Fault(training_faults.double_precision, "output of linear is float64")],
        behaviour=training.float32_throughout,
    ),
]
