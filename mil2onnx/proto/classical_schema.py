"""The protobuf messages of the classical models, in the notation of `schema.py`."""

_LABELS = "stringClassLabels=100:Strings int64ClassLabels=101:Integers"
_TREES = "treeEnsemble=1:Trees postEvaluationTransform=2:none|softmax|logistic|zero_softmax"
_GLM = "weights=1:[Doubles] offset=2:[double]"

# The kinds of model, under their names in `schema.OTHER_MODELS`.
CLASSICAL_MODELS = {
    "TreeEnsembleRegressor": _TREES,
    "TreeEnsembleClassifier": f"{_TREES} {_LABELS}",
    "GLMRegressor": f"{_GLM} postEvaluationTransform=3:none|logistic|probit",
    "GLMClassifier": f"""
        {_GLM} postEvaluationTransform=3:logistic|probit classEncoding=4:ReferenceClass|OneVsRest
        {_LABELS}""",
    "SupportVectorRegressor": """
        kernel=1:Kernel sparseSupportVectors=2:unparsed denseSupportVectors=3:DenseVectors
        coefficients=4:Doubles rho=5:double""",
    "SupportVectorClassifier": f"""
        kernel=1:Kernel numberOfSupportVectorsPerClass=2:[int] sparseSupportVectors=3:unparsed
        denseSupportVectors=4:DenseVectors coefficients=5:[Doubles] rho=6:[double]
        probA=7:[double] probB=8:[double] {_LABELS}""",
    "KNearestNeighborsClassifier": f"""
        nearestNeighborsIndex=1:NeighborIndex numberOfNeighbors=3:IntegerParameter {_LABELS}
        defaultStringLabel=110:ignored defaultInt64Label=111:ignored uniformWeighting=200:Empty
        inverseDistanceWeighting=210:Empty""",
    "Scaler": "shiftValue=1:[double] scaleValue=2:[double]",
    "Imputer": """
        imputedDoubleValue=1:double imputedInt64Value=2 imputedStringValue=3:str
        imputedDoubleArray=4:Doubles imputedInt64Array=5:Integers imputedStringDictionary=6:ignored
        imputedInt64Dictionary=7:ignored replaceDoubleValue=11:double replaceInt64Value=12
        replaceStringValue=13:str""",
    "Normalizer": "normType=1:max|l1|l2",
    "OneHotEncoder": """
        stringCategories=1:Strings int64Categories=2:Integers outputSparse=10:bool
        handleUnknown=11:ErrorOnUnknown|IgnoreUnknown""",
    "CategoricalMapping": """
        stringToInt64Map=1:StringToInteger int64ToStringMap=2:IntegerToString strValue=101:str
        int64Value=102""",
    "ArrayFeatureExtractor": "extractIndex=1:[int]",
    "FeatureVectorizer": "inputList=1:[InputColumn]",
    "DictVectorizer": "stringToIndex=1:Strings int64ToIndex=2:Integers",
    "Identity": "",
}

CLASSICAL_MESSAGES = {
    # A network's preprocessing has a message called `Scaler` too.
    **{f"{kind}Model": fields for kind, fields in CLASSICAL_MODELS.items()},
    "Doubles": "vector=1:[double]",
    "Trees": "nodes=1:[unparsed] numPredictionDimensions=2 basePredictionValue=3:[double]",
    "TreeNode": """
        treeId=1 nodeId=2 nodeBehavior=3 branchFeatureIndex=10 branchFeatureValue=11:double
        trueChildNodeId=12 falseChildNodeId=13 missingValueTracksTrueChild=14:bool
        evaluationInfo=20:[LeafValue] relativeHitRate=30:ignored""",
    "LeafValue": "evaluationIndex=1 evaluationValue=2:double",
    "Kernel": "linear=1:Empty rbf=2:RadialKernel poly=3:PolynomialKernel sigmoid=4:SigmoidKernel",
    "RadialKernel": "gamma=1:double",
    "PolynomialKernel": "degree=1 c=2:double gamma=3:double",
    "SigmoidKernel": "gamma=1:double c=2:double",
    "DenseVectors": "vectors=1:[Doubles]",
    "SparseVectors": "vectors=1:[unparsed]",
    "SparseVector": "nodes=1:[SparseNode]",
    "SparseNode": "index=1 value=2:double",
    "NeighborIndex": """
        numberOfDimensions=1 floatSamples=2:[Packed] linearIndex=100:ignored
        singleKdTreeIndex=110:ignored squaredEuclideanDistance=200:Empty""",
    "IntegerParameter": "defaultValue=1 range=10:ignored set=11:ignored",
    "StringToInteger": "map=1:[StringToIntegerEntry]",
    "StringToIntegerEntry": "key=1:str value=2",
    "IntegerToString": "map=1:[IntegerToStringEntry]",
    "IntegerToStringEntry": "key=1 value=2:str",
    "InputColumn": "inputColumn=1:str inputDimensions=2",
}
