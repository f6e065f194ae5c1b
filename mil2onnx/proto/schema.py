"""The fields of Core ML's protobuf messages, as far as they are read.

A field is `name=number:type`. The type is `int` if left out, and `[type]` if it repeats, as the
entries of a map do. `A|B` lists an enumeration from 0, under MIL's names where it has them.
`unparsed` is a message that is left as its bytes.
"""

from mil2onnx.proto.classical_schema import CLASSICAL_MESSAGES
from mil2onnx.proto.network_schema import NETWORK_MESSAGES

ELEMENTS = {
    1: "bool", 2: "string", 10: "fp16", 11: "fp32", 12: "fp64", 13: "bf16",
    21: "int8", 22: "int16", 23: "int32", 24: "int64", 25: "int4",
    31: "uint8", 32: "uint16", 33: "uint32", 34: "uint64",
    35: "uint4", 36: "uint2", 37: "uint1", 38: "uint6", 39: "uint3",
    40: "fp8e4m3fn", 41: "fp8e5m2",
}  # fmt: skip

# The kinds of model that hold no program, by their field of `Model`.
OTHER_MODELS = {
    300: "GLMRegressor", 301: "SupportVectorRegressor", 302: "TreeEnsembleRegressor",
    303: "NeuralNetworkRegressor", 304: "BayesianProbitRegressor", 400: "GLMClassifier",
    401: "SupportVectorClassifier", 402: "TreeEnsembleClassifier", 403: "NeuralNetworkClassifier",
    404: "KNearestNeighborsClassifier", 500: "NeuralNetwork", 501: "ItemSimilarityRecommender",
    555: "CustomModel", 556: "LinkedModel", 560: "ClassConfidenceThresholding",
    600: "OneHotEncoder", 601: "Imputer", 602: "FeatureVectorizer", 603: "DictVectorizer",
    604: "Scaler", 606: "CategoricalMapping", 607: "Normalizer", 609: "ArrayFeatureExtractor",
    610: "NonMaximumSuppression", 900: "Identity", 2000: "TextClassifier", 2001: "WordTagger",
    2002: "VisionFeaturePrint", 2003: "SoundAnalysisPreprocessing", 2004: "Gazetteer",
    2005: "WordEmbedding", 2006: "AudioFeaturePrint", 3000: "SerializedModel",
}  # fmt: skip

MESSAGES: dict[str, str] = {
    **NETWORK_MESSAGES,
    **CLASSICAL_MESSAGES,
    "Model": """
        description=2:Description pipelineClassifier=200:Wrapper pipelineRegressor=201:Wrapper
        pipeline=202:Pipeline mlProgram=502:Program """
        + " ".join(f"{kind}={number}:unparsed" for number, kind in OTHER_MODELS.items()),
    "Wrapper": "pipeline=1:Pipeline",
    "Pipeline": "models=1:[Model]",
    "Entry": "key=1:str value=2:unparsed",
    "StringEntry": "key=1:str value=2:str",

    "Description": """
        input=1:[Feature] output=10:[Feature] predictedFeatureName=11:str
        predictedProbabilitiesName=12:str functions=20:[FunctionDescription]
        defaultFunctionName=21:str metadata=100:Metadata""",
    "FunctionDescription": "name=1:str input=2:[Feature] output=3:[Feature]",
    "Metadata": """
        description=1:str version=2:str author=3:str license=4:str userDefined=100:[StringEntry]""",
    "Feature": "name=1:str description=2:str type=3:FeatureType",
    "FeatureType": """
        int64=1:unparsed double=2:unparsed string=3:unparsed image=4:Image array=5:Array
        dictionary=6:unparsed isOptional=1000:bool""",
    "Array": """
        shape=1:[int] dataType=2 enumerated=21:Shapes ranges=31:Ranges intDefault=41
        floatDefault=51:float doubleDefault=61:double""",
    "Shapes": "shapes=1:[Integers]",
    "Ranges": "ranges=1:[Range]",
    "Range": "lower=1 upper=2",
    "Image": "width=1 height=2 colorSpace=3 enumerated=21:ImageSizes ranges=31:ImageRanges",
    "ImageSizes": "sizes=1:[Image]",
    "ImageRanges": "width=1:Range height=2:Range",

    "Suppression": """
        pickTop=1:PickTop stringClassLabels=100:Strings int64ClassLabels=101:Integers
        iouThreshold=110:double confidenceThreshold=111:double confidenceInput=200:str
        coordinatesInput=201:str iouThresholdInput=202:str confidenceThresholdInput=203:str
        confidenceOutput=210:str coordinatesOutput=211:str""",
    "PickTop": "perClass=1:bool",

    "Program": "functions=2:[Entry]",
    "Function": "inputs=1:[NamedType] opset=2:str blocks=3:[Entry]",
    "Block": "inputs=1:[NamedType] outputs=2:[str] operations=3:[unparsed]",
    "Operation": """
        type=1:str inputs=2:[Entry] outputs=3:[NamedType] blocks=4:[Block]
        attributes=5:[unparsed]""",
    "Argument": "bindings=1:[Binding]",
    "Binding": "name=1:str value=2:unparsed",
    "NamedType": "name=1:str type=2:unparsed",
    "ValueType": "tensor=1:TensorType list=2:ListType state=5:StateType",
    "TensorType": "dataType=1 rank=2 dimensions=3:[Dimension]",
    "ListType": "item=1:ValueType length=2:Dimension",
    "StateType": "wrapped=1:ValueType",
    "Dimension": "constant=1:ConstantDimension unknownSize=2:UnknownDimension",
    "ConstantDimension": "size=1",
    "UnknownDimension": "variadic=1:bool",
    "Value": "type=2:unparsed immediate=3:Immediate blob=5:BlobValue",
    "BlobValue": "path=1:str offset=2",
    "Immediate": "tensor=1:TensorValue list=3:ListValue",
    "ListValue": "values=1:[Value]",
    "TensorValue": """
        floats=1:Packed ints=2:Integers bools=3:Integers strings=4:Strings longs=5:Integers
        doubles=6:Packed bytes=7:Packed""",
    "Packed": "data=1:floats",
}  # fmt: skip
