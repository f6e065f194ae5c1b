"""The fields of NeuralNetwork's messages, in the notation of `schema.py`."""

_SCATTER = "update|add|sub|mul|div|max|min"
_PADDING_3D = "custom|valid|same"
_VECTORS = "inputVectorSize=1 outputVectorSize=2"
_SLICE = (
    "beginMasks=2:[bool] endIds=3:[int] endMasks=4:[bool] strides=5:[int] squeezeMasks=6:[bool]"
)
_NORMAL = "seed=1 mean=2:float stdDev=3:float"
_UNIFORM = "seed=1 minVal=2:float maxVal=3:float"
_REDUCE = "axes=1:[int] keepDims=2:bool reduceAll=3:bool"
_TABLE = "hasBias=10:bool weights=20:Weights bias=21:Weights"
_ALPHA, _ALPHA_BETA = "alpha=1:float", "alpha=1:float beta=2:float"

# Layers with a lower number than this count their axes from the end, and keep a rank of 5.
FIRST_ND_LAYER = 600

_WITHOUT_FIELDS = {
    "softmax": 175, "average": 240, "max": 260, "min": 261, "copy": 600, "loopBreak": 620,
    "loopContinue": 625, "ceil": 665, "floor": 670, "sign": 680, "round": 685, "exp2": 700,
    "sin": 710, "cos": 715, "tan": 720, "asin": 730, "acos": 735, "atan": 740, "sinh": 750,
    "cosh": 755, "tanh": 760, "asinh": 770, "acosh": 775, "atanh": 780, "erf": 790,
    "logicalOr": 840, "logicalXor": 845, "logicalNot": 850, "logicalAnd": 855,
    "modBroadcastable": 865, "minBroadcastable": 870, "maxBroadcastable": 875,
    "addBroadcastable": 880, "powBroadcastable": 885, "divideBroadcastable": 890,
    "floorDivBroadcastable": 895, "multiplyBroadcastable": 900, "subtractBroadcastable": 905,
    "gatherND": 940, "getShape": 1065, "broadcastToLike": 1100, "broadcastToDynamic": 1110,
    "reshapeLike": 1135, "reshapeDynamic": 1145, "whereNonZero": 1313, "whereBroadcastable": 1330,
}  # fmt: skip

# Each kind of layer, with its field number in a layer's message and its own fields.
LAYERS: dict[str, tuple[int, str]] = {
    **{kind: (number, "") for kind, number in _WITHOUT_FIELDS.items()},
    "convolution": (100, """
        outputChannels=1 kernelChannels=2 nGroups=10 kernelSize=20:[int] stride=30:[int]
        dilationFactor=40:[int] valid=50:Valid same=51:Same isDeconvolution=60:bool
        hasBias=70:bool weights=90:Weights bias=91:Weights outputShape=100:[int]"""),
    "pooling": (120, """
        type=1:max|avg|l2 kernelSize=10:[int] stride=20:[int] valid=30:Valid same=31:Same
        includeLastPixel=32:Complete avgPoolExcludePadding=50:bool globalPooling=60:bool"""),
    "activation": (130, """
        linear=5:AlphaBeta ReLU=10:Empty leakyReLU=15:Alpha thresholdedReLU=20:Alpha PReLU=25:PReLU
        tanh=30:Empty scaledTanh=31:AlphaBeta sigmoid=40:Empty sigmoidHard=41:AlphaBeta
        ELU=50:Alpha softsign=60:Empty softplus=70:Empty parametricSoftplus=71:Softplus"""),
    "innerProduct": (140, f"inputChannels=1 outputChannels=2 {_TABLE} int8DynamicQuantize=22:bool"),
    "embedding": (150, f"inputDim=1 outputChannels=2 {_TABLE}"),
    "batchnorm": (160, """
        channels=1 computeMeanVar=5:bool instanceNormalization=6:bool epsilon=10:float
        gamma=15:Weights beta=16:Weights mean=17:Weights variance=18:Weights"""),
    "mvn": (165, "acrossChannels=1:bool normalizeVariance=2:bool epsilon=3:float"),
    "l2normalize": (170, "epsilon=1:float"),
    "lrn": (180, f"{_ALPHA_BETA} localSize=3 k=4:float"),
    "crop": (190, "cropAmounts=1:Borders offset=5:[int]"),
    "padding": (200, """
        constant=1:Fill reflection=2:Empty replication=3:Empty paddingAmounts=10:Borders"""),
    "upsample": (210, """
        scalingFactor=1:[int] mode=5:NN|BILINEAR fractionalScalingFactor=7:[float]
        linearUpsampleMode=6:DEFAULT|ALIGN_CORNERS_TRUE|ALIGN_CORNERS_FALSE"""),
    "resizeBilinear": (211, "targetSize=1:[int] mode=2:Sampling"),
    "cropResize": (212, """
        targetSize=1:[int] normalizedCoordinates=2:bool mode=3:Sampling boxIndicesMode=4:Boxes
        spatialScale=5:float"""),
    "unary": (220, """
        type=1:sqrt|rsqrt|inverse|pow|exp|log|abs|threshold alpha=2:float epsilon=3:float
        shift=4:float scale=5:float"""),
    "add": (230, _ALPHA),
    "multiply": (231, _ALPHA),
    "scale": (245, """
        shapeScale=1:[int] scale=2:Weights hasBias=3:bool shapeBias=4:[int] bias=5:Weights"""),
    "bias": (250, "shape=1:[int] bias=2:Weights"),
    "dot": (270, "cosineSimilarity=1:bool"),
    "reduce": (280, """
        mode=1:sum|mean|prod|log_sum|sum_square|l1_norm|l2_norm|max|min|argmax epsilon=2:float
        axis=3:CHW|HW|C|H|W"""),
    "loadConstant": (290, "shape=1:[int] data=2:Weights"),
    "reshape": (300, "targetShape=1:[int] mode=2:CHANNEL_FIRST|CHANNEL_LAST"),
    "flatten": (301, "mode=1:CHANNEL_FIRST|CHANNEL_LAST"),
    "permute": (310, "axis=1:[int]"),
    "concat": (320, "sequenceConcat=100:bool"),
    "split": (330, "nOutputs=1"),
    "sequenceRepeat": (340, "nRepetitions=1"),
    "reorganizeData": (345, "mode=1:space_to_depth|depth_to_space|pixel_shuffle blockSize=2"),
    "slice": (350, "startIndex=1 endIndex=2 stride=3 axis=4:C|H|W"),
    "simpleRecurrent": (400, f"""
        {_VECTORS} activation=10:activation sequenceOutput=15:bool hasBiasVector=20:bool
        weightMatrix=30:Weights recursionMatrix=31:Weights biasVector=32:Weights
        reverseInput=100:bool"""),
    "gru": (410, f"""
        {_VECTORS} activations=10:[activation] sequenceOutput=15:bool hasBiasVectors=20:bool
        updateGateWeightMatrix=30:Weights resetGateWeightMatrix=31:Weights
        outputGateWeightMatrix=32:Weights updateGateRecursionMatrix=50:Weights
        resetGateRecursionMatrix=51:Weights outputGateRecursionMatrix=52:Weights
        updateGateBiasVector=70:Weights resetGateBiasVector=71:Weights
        outputGateBiasVector=72:Weights reverseInput=100:bool"""),
    "uniDirectionalLSTM": (420, f"""
        {_VECTORS} activations=10:[activation] params=15:LSTM weightParams=20:Gates
        reverseInput=100:bool"""),
    "biDirectionalLSTM": (430, f"""
        {_VECTORS} activationsForwardLSTM=10:[activation] activationsBackwardLSTM=11:[activation]
        params=15:LSTM weightParams=20:[Gates]"""),
    "custom": (500, "className=10:str weights=20:ignored parameters=30:ignored description=40:str"),
    "branch": (605, "ifBranch=1:unparsed elseBranch=2:unparsed"),
    "loop": (615, """
        maxLoopIterations=1 conditionVar=2:str conditionNetwork=3:unparsed
        bodyNetwork=4:unparsed"""),
    "rangeStatic": (635, "endValue=1:float startValue=2:float stepSizeValue=3:float"),
    "rangeDynamic": (640, "startValue=2:float stepSizeValue=3:float"),
    "clip": (660, "minVal=1:float maxVal=2:float"),
    "gelu": (795, "mode=1:EXACT|TANH_APPROXIMATION|SIGMOID_APPROXIMATION"),
    "equal": (815, _ALPHA),
    "notEqual": (820, _ALPHA),
    "lessThan": (825, "alpha=2:float"),
    "lessEqual": (827, "alpha=2:float"),
    "greaterThan": (830, "alpha=2:float"),
    "greaterEqual": (832, "alpha=2:float"),
    "tile": (920, "reps=1:[int]"),
    "stack": (925, "axis=1"),
    "gather": (930, "axis=1"),
    "scatter": (935, f"axis=1 mode=2:{_SCATTER}"),
    "scatterND": (945, f"mode=1:{_SCATTER}"),
    "softmaxND": (950, "axis=1"),
    "gatherAlongAxis": (952, "axis=1"),
    "scatterAlongAxis": (954, f"axis=1 mode=2:{_SCATTER}"),
    "reverse": (960, "reverseDim=1:[bool]"),
    "reverseSeq": (965, "batchAxis=1 sequenceAxis=2"),
    "splitND": (975, "axis=1 numSplits=2 splitSizes=3:[int]"),
    "concatND": (980, "axis=1 interleave=2:bool"),
    "transpose": (985, "axes=1:[int]"),
    "sliceStatic": (995, f"beginIds=1:[int] {_SLICE}"),
    "sliceDynamic": (1000, _SLICE),
    "slidingWindows": (1005, "axis=1 windowSize=2 step=3"),
    "topK": (1015, "axis=1 K=2 useBottomK=3:bool"),
    "argMin": (1020, "axis=1 removeDim=2:bool"),
    "argMax": (1025, "axis=1 removeDim=2:bool"),
    "embeddingND": (1040, """
        vocabSize=1 embeddingSize=2 hasBias=3:bool weights=20:Weights bias=21:Weights"""),
    "batchedMatmul": (1045, """
        transposeA=1:bool transposeB=2:bool weightMatrixFirstDimension=5
        weightMatrixSecondDimension=6 hasBias=7:bool weights=8:Weights bias=9:Weights
        int8DynamicQuantize=10:bool"""),
    "loadConstantND": (1070, "shape=1:[int] data=2:Weights"),
    "fillLike": (1080, "value=1:float"),
    "fillStatic": (1085, "value=1:float targetShape=2:[int]"),
    "fillDynamic": (1090, "value=1:float"),
    "broadcastToStatic": (1105, "targetShape=1:[int]"),
    "squeeze": (1120, "axes=1:[int] squeezeAll=2:bool"),
    "expandDims": (1125, "axes=1:[int]"),
    "flattenTo2D": (1130, "axis=1"),
    "reshapeStatic": (1140, "targetShape=1:[int]"),
    "rankPreservingReshape": (1150, "targetShape=1:[int]"),
    "constantPad": (1155, "value=1:float padAmounts=2:[int] padToGivenOutputSizeMode=3:bool"),
    "randomNormalLike": (1170, _NORMAL),
    "randomNormalStatic": (1175, f"{_NORMAL} outputShape=4:[int]"),
    "randomNormalDynamic": (1180, _NORMAL),
    "randomUniformLike": (1190, _UNIFORM),
    "randomUniformStatic": (1195, f"{_UNIFORM} outputShape=4:[int]"),
    "randomUniformDynamic": (1200, _UNIFORM),
    "randomBernoulliLike": (1210, "seed=1 prob=2:float"),
    "randomBernoulliStatic": (1215, "seed=1 prob=2:float outputShape=3:[int]"),
    "randomBernoulliDynamic": (1220, "seed=1 prob=2:float"),
    "categoricalDistribution": (1230, """
        seed=1 numSamples=2 isLogits=3:bool eps=4:float temperature=5:float"""),
    "reduceL1": (1250, _REDUCE),
    "reduceL2": (1255, _REDUCE),
    "reduceMax": (1260, _REDUCE),
    "reduceMin": (1265, _REDUCE),
    "reduceSum": (1270, _REDUCE),
    "reduceProd": (1275, _REDUCE),
    "reduceMean": (1280, _REDUCE),
    "reduceLogSum": (1285, _REDUCE),
    "reduceSumSquare": (1290, _REDUCE),
    "reduceLogSumExp": (1295, _REDUCE),
    "matrixBandPart": (1315, "numLower=1 numUpper=2"),
    "lowerTriangular": (1320, "k=1"),
    "upperTriangular": (1325, "k=1"),
    "layerNormalization": (1350, """
        normalizedShape=1:[int] eps=2:float gamma=3:Weights beta=4:Weights"""),
    "NonMaximumSuppression": (1400, """
        iouThreshold=1:float scoreThreshold=2:float maxBoxes=3 perClassSuppression=4:bool"""),
    "oneHot": (1450, "oneHotVectorSize=1 axis=2 onValue=3:float offValue=4:float"),
    "cumSum": (1455, "axis=1 excludeFinalSum=2:bool reverse=3:bool"),
    "clampedReLU": (1460, _ALPHA_BETA),
    "argSort": (1461, "axis=1 descending=2:bool"),
    "pooling3d": (1465, f"""
        type=1:max|avg kernelDepth=2 kernelHeight=3 kernelWidth=4 strideDepth=5 strideHeight=6
        strideWidth=7 customPaddingFront=8 customPaddingBack=9 customPaddingTop=10
        customPaddingBottom=11 customPaddingLeft=12 customPaddingRight=13
        countExcludePadding=14:bool paddingType=15:{_PADDING_3D}"""),
    "globalPooling3d": (1466, "type=1:max|avg"),
    "sliceBySize": (1470, "size=2 axis=3"),
    "convolution3d": (1471, f"""
        outputChannels=1 inputChannels=2 nGroups=10 kernelDepth=20 kernelHeight=21 kernelWidth=22
        strideDepth=31 strideHeight=32 strideWidth=33 dilationDepth=40 dilationHeight=41
        dilationWidth=42 hasBias=50:bool weights=60:Weights bias=61:Weights
        paddingType=70:{_PADDING_3D} customPaddingFront=80 customPaddingBack=81
        customPaddingTop=82 customPaddingBottom=83 customPaddingLeft=84 customPaddingRight=85
        isDeconvolution=86:bool outputShape=87:[int]"""),
}  # fmt: skip

NETWORK_MESSAGES: dict[str, str] = {
    **{kind: fields for kind, (_, fields) in LAYERS.items()},
    "Network": """
        layers=1:[unparsed] preprocessing=2:[Preprocessing] arrayInputShapeMapping=5:RANK5|EXACT
        imageInputShapeMapping=6:RANK5|RANK4 updateParams=10:ignored stringClassLabels=100:Strings
        int64ClassLabels=101:Integers labelProbabilityLayerName=200:str""",
    "Layer": """
        name=1:str input=2:[str] output=3:[str] inputTensor=4:ignored outputTensor=5:ignored
        isUpdatable=10:ignored """
        + " ".join(f"{kind}={number}:unparsed" for kind, (number, _) in LAYERS.items()),
    "Preprocessing": "featureName=1:str scaler=10:Scaler meanImage=11:Weights",
    "Scaler": """
        channelScale=10:float blueBias=20:float greenBias=21:float redBias=22:float
        grayBias=30:float""",
    "Strings": "vector=1:[str]",
    "Integers": "vector=1:[int]",
    "Weights": """
        floatValue=1:floats float16Value=2:bytes rawValue=30:bytes int8RawValue=31:bytes
        quantization=40:Quantization isUpdatable=50:ignored""",
    "Quantization": """
        numberOfBits=1 linearQuantization=101:Linear lookupTableQuantization=102:Palette""",
    "Linear": "scale=1:floats bias=2:floats",
    "Palette": "floatValue=1:floats",
    "Empty": "",
    "Alpha": _ALPHA,
    "AlphaBeta": _ALPHA_BETA,
    "PReLU": "alpha=1:Weights",
    "Softplus": "alpha=1:Weights beta=2:Weights",
    "Fill": "value=1:float",
    "Borders": "borderAmounts=10:[Edges]",
    "Edges": "startEdgeSize=1 endEdgeSize=2",
    "Valid": "paddingAmounts=1:Borders",
    "Same": "asymmetryMode=1:same|same_lower",
    "Complete": "paddingAmounts=10:[int]",
    "Sampling": "samplingMethod=1:STRICT_ALIGN_CORNERS|ALIGN_CORNERS|DEFAULT|OFFSET_CORNERS",
    "Boxes": "boxMode=1:CORNERS_HEIGHT_FIRST|CORNERS_WIDTH_FIRST|"
        "CENTER_SIZE_HEIGHT_FIRST|CENTER_SIZE_WIDTH_FIRST",
    "LSTM": """
        sequenceOutput=10:bool hasBiasVectors=20:bool forgetBias=30:bool hasPeepholeVectors=40:bool
        coupledInputAndForgetGate=50:bool cellClipThreshold=60:float""",
    "Gates": """
        inputGateWeightMatrix=1:Weights forgetGateWeightMatrix=2:Weights
        blockInputWeightMatrix=3:Weights outputGateWeightMatrix=4:Weights
        inputGateRecursionMatrix=20:Weights forgetGateRecursionMatrix=21:Weights
        blockInputRecursionMatrix=22:Weights outputGateRecursionMatrix=23:Weights
        inputGateBiasVector=40:Weights forgetGateBiasVector=41:Weights
        blockInputBiasVector=42:Weights outputGateBiasVector=43:Weights
        inputGatePeepholeVector=60:Weights forgetGatePeepholeVector=61:Weights
        outputGatePeepholeVector=62:Weights""",
}  # fmt: skip
